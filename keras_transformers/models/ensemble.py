"""Several translation models that decode as one."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import Configured, Shape, Tensor, register
from keras_transformers.models.stepping import Prefixes, State, stepper


@register
class Ensemble(Configured, keras.Model):
    """The log of the mean of its members' probabilities. It is called as a `Transformer` is.

    Args:
        members: Built models with one vocabulary. Their sizes may differ.

    Example:
        >>> members = [Transformer(100, 1, width, 2, 32) for width in (16, 24)]
        >>> ids = keras.ops.array([[7, 8, 1]])
        >>> tuple(Ensemble(members)((ids, ids)).shape)
        (1, 3, 100)
    """

    def __init__(self, members: Sequence[keras.Model], **kwargs: Any) -> None:
        super().__init__(**{"name": "ensemble", **kwargs})
        self.members = list(members)
        if limits := [each.max_length for each in members if hasattr(each, "max_length")]:
            self.max_length = min(limits)
        self.build(None)

    def build(self, input_shape: Shape | None) -> None:
        """The members are built already."""

    def call(self, inputs: tuple[Tensor, Tensor], training: bool | None = None) -> Tensor:
        return _pooled([member(inputs, training=training) for member in self.members])

    def start_decoding(self, source_ids: Tensor) -> State:
        return _joined([stepper(member).start_decoding(source_ids) for member in self.members])

    def empty_cache(self, batch_size: Any, slots: Any) -> State:
        return _joined([stepper(member).empty_cache(batch_size, slots) for member in self.members])

    def decode_step(self, prefixes: Prefixes, state: State) -> tuple[Tensor, State]:
        steps = [
            stepper(member).decode_step(prefixes, _share_of(index, state))
            for index, member in enumerate(self.members)
        ]
        logits, caches = zip(*steps, strict=True)
        return _pooled(logits), _joined(caches)


def _pooled(logits: Sequence[Tensor]) -> Tensor:
    stacked = ops.log_softmax(ops.stack([ops.cast(each, "float32") for each in logits]))
    return ops.logsumexp(stacked, axis=0) - ops.log(float(len(logits)))


def _joined(states: Sequence[State]) -> State:
    return {
        f"member_{index}_{name}": tensor
        for index, state in enumerate(states)
        for name, tensor in state.items()
    }


def _share_of(index: int, state: State) -> State:
    prefix = f"member_{index}_"
    own = {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}
    return {"source_ids": state["source_ids"], **own}
