"""The encoder and the decoder: stacks of identical blocks."""

from typing import Any

import keras

from keras_transformers.layers.base import Configured, Shape, Tensor, all_of, register
from keras_transformers.layers.blocks import Block, DecoderCache
from keras_transformers.layers.normalization import NORMS
from keras_transformers.layers.token_merging import Merger


class Stack(Configured):
    """`depth` copies of a block, each with weights of its own.

    Args:
        block: The block to copy. Its stochastic depth is that of the last copy; the rate rises
            linearly from 0 in the first.
        depth: Number of blocks.
        final_norm: End with a layer norm. By default, only a stack of pre-norm blocks does.
    """

    def __init__(
        self, block: Block, depth: int, final_norm: bool | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{"dtype": block.dtype_policy, **kwargs})
        if depth < 1:
            raise ValueError(f"`depth` must be at least 1; got {depth}.")
        self.depth = depth
        self.final_norm = block.norm_first if final_norm is None else final_norm
        self.supports_masking = True
        self.autocast = False
        self.blocks = [self._copy(block, index) for index in range(depth)]
        self.norm = None
        if self.final_norm:
            norm = NORMS[block.norm_type]
            self.norm = norm(block.norm_epsilon, name="norm", dtype=self.dtype_policy)

    def _copy(self, block: Block, index: int) -> Block:
        share = index / (self.depth - 1) if self.depth > 1 else 1.0
        changes = {
            "name": f"block_{index}",
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "stochastic_depth": block.stochastic_depth * share,
        }
        return type(block).from_config({**_unshared(block.get_config()), **changes})

    def get_config(self) -> dict[str, Any]:
        block = keras.saving.serialize_keras_object(self.blocks[-1])
        block.pop("build_config", None)
        # The last block stands for all of them, and may have been frozen on its own.
        block["config"]["trainable"] = self.trainable
        return {**super().get_config(), "block": block}

    def _build_blocks(self, inputs_shape: Shape, *other_shapes: Shape | None) -> None:
        for block in self.blocks:
            block.build(inputs_shape, *other_shapes)
        if self.norm is not None:
            self.norm.build(inputs_shape)

    def _finish(self, outputs: list[Tensor], return_all_blocks: bool) -> Tensor | list[Tensor]:
        if return_all_blocks:
            return outputs
        return outputs[-1] if self.norm is None else self.norm(outputs[-1])


@register
class Encoder(Stack):
    """A stack of `EncoderBlock`s. `Stack` lists the arguments.

    Example:
        >>> encoder = Encoder(EncoderBlock(num_heads=4, hidden_dim=128), depth=6)
        >>> tuple(encoder(keras.random.normal((2, 5, 32))).shape)
        (2, 5, 32)
    """

    def build(self, inputs_shape: Shape) -> None:
        self._build_blocks(inputs_shape)

    def call(
        self,
        inputs: Tensor,
        attention_mask: Tensor | None = None,
        *,
        use_causal_mask: bool = False,
        positions: Tensor | None = None,
        attention_inputs: dict[str, Tensor] | None = None,
        rows: int | None = None,
        return_all_blocks: bool = False,
        merge_tokens: float = 0.0,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor | list[Tensor]:
        """(batch, length, width) -> (batch, length, width). Takes `EncoderBlock.call`'s arguments.

        `rows` applies to the last block. With `return_all_blocks`, the result is the list of
        every block's output, before the final norm, which is the `norm` attribute.

        `merge_tokens` is the share of the tokens that are merged into similar ones on the way,
        which is faster and less exact. Each output is then that of the token it became part of.
        """
        mask = all_of(mask, inputs_mask)
        tokens, outputs = inputs, []
        merger = Merger(inputs, merge_tokens, self.depth) if merge_tokens else None
        others = mask, attention_mask, positions, attention_inputs
        if merger and (use_causal_mask or any(each is not None for each in others)):
            raise ValueError("`merge_tokens` cannot be combined with masks or positions.")
        for index, block in enumerate(self.blocks):
            if merger and merger.is_due(index):
                tokens = merger.merge(tokens, block.attention_residual.enter(tokens))
                attention_inputs = {"attention_bias": merger.attention_bias}
            own_rows = rows if block is self.blocks[-1] else None
            tokens = block(
                tokens,
                attention_mask,
                use_causal_mask=use_causal_mask,
                positions=positions,
                attention_inputs=attention_inputs,
                rows=own_rows,
                mask=mask,
                training=training,
            )
            outputs.append(merger.spread(tokens) if merger and not own_rows else tokens)
        return self._finish(outputs, return_all_blocks)


@register
class Decoder(Stack):
    """A stack of `DecoderBlock`s. `Stack` lists the arguments.

    Example:
        >>> decoder = Decoder(DecoderBlock(num_heads=4, hidden_dim=128), depth=6)
        >>> target, memory = keras.random.normal((2, 5, 32)), keras.random.normal((2, 9, 32))
        >>> tuple(decoder(target, memory).shape)
        (2, 5, 32)
        >>> cache = decoder.empty_cache(batch_size=2, max_length=5, memory=memory)
        >>> first, cache = decoder(target[:, :1], cache=cache, cache_index=0)
        >>> tuple(first.shape)
        (2, 1, 32)
    """

    def build(self, inputs_shape: Shape, memory_shape: Shape | None = None) -> None:
        self._build_blocks(inputs_shape, memory_shape)

    def empty_cache(
        self,
        batch_size: Any,
        max_length: Any,
        memory: Tensor | None = None,
        memory_positions: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> list[DecoderCache]:
        """One `DecoderBlock.empty_cache` for each block."""
        return [
            block.empty_cache(batch_size, max_length, memory, memory_positions, memory_mask)
            for block in self.blocks
        ]

    def call(
        self,
        inputs: Tensor,
        memory: Tensor | None = None,
        attention_mask: Tensor | None = None,
        *,
        cross_attention_mask: Tensor | None = None,
        positions: Tensor | None = None,
        memory_positions: Tensor | None = None,
        attention_inputs: dict[str, Tensor] | None = None,
        cross_attention_inputs: dict[str, Tensor] | None = None,
        cache: list[DecoderCache] | None = None,
        cache_index: Tensor | None = None,
        return_all_blocks: bool = False,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        training: bool | None = None,
    ) -> Any:
        """(batch, length, width) -> (batch, length, width), and the updated cache if one is given.

        Takes `DecoderBlock.call`'s arguments, and `return_all_blocks` as `Encoder` does.
        """
        mask = all_of(mask, inputs_mask)
        tokens, outputs, new_cache = inputs, [], []
        for index, block in enumerate(self.blocks):
            tokens = block(
                tokens,
                memory,
                attention_mask,
                cross_attention_mask=cross_attention_mask,
                positions=positions,
                memory_positions=memory_positions,
                attention_inputs=attention_inputs,
                cross_attention_inputs=cross_attention_inputs,
                cache=None if cache is None else cache[index],
                cache_index=cache_index,
                mask=mask,
                memory_mask=memory_mask,
                training=training,
            )
            if cache is not None:
                tokens, block_cache = tokens
                new_cache.append(block_cache)
            outputs.append(tokens)
        result = self._finish(outputs, return_all_blocks)
        return result if cache is None else (result, new_cache)


def _unshared(config: Any) -> Any:
    """While Keras loads a file, it marks a layer whose config is asked for twice as shared.

    The blocks made from such a config would all get one and the same attention layer.
    """
    if not isinstance(config, dict):
        return config
    return {key: _unshared(value) for key, value in config.items() if key != "shared_object_id"}
