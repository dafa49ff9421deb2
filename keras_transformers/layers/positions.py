"""Positional encodings for sequences and for grids."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_transformers.layers.base import (
    Configured,
    Shape,
    Tensor,
    all_of,
    as_pair,
    check_choice,
    register,
)
from keras_transformers.layers.interpolation import RESIZE_METHODS, resize_grid

INPUT_AXES = {"sinusoidal": 3, "learned": 3, "sine_2d": 4, "learned_2d": 4}


@register
class PositionalEncoding(Configured):
    """Adds positions to a sequence (batch, length, width) or a grid (batch, rows, columns, width).

    Args:
        kind: For sequences, "sinusoidal" (the Transformer's) or "learned". For grids, "sine_2d"
            (DETR's) or "learned_2d" (ViT's).
        max_length: For "learned": the longest sequence.
        grid_size: For "learned_2d": the (rows, columns) that are stored. Other sizes are resized
            from them. Defaults to the size of the first input.
        resize_method: For "learned_2d": "bilinear_aligned", "bilinear", "bicubic" or
            "bicubic_antialiased".
        interleave: For the sine kinds: alternate sines and cosines, as the papers do. Otherwise
            all sines come first.
        normalize: For "sine_2d": scale each axis to end at 2 pi, as DETR does.
        offset: For "sine_2d": added to the count of cells, which starts at 1.
        add: Add the encoding to the input. Otherwise return it alone, for a block's `positions`,
            with a batch axis of 1 unless it depends on a mask.

    Example:
        >>> tuple(PositionalEncoding()(keras.ops.zeros((2, 5, 32))).shape)
        (2, 5, 32)
        >>> grid_positions = PositionalEncoding("learned_2d", grid_size=(14, 14))
        >>> tuple(grid_positions(keras.ops.zeros((2, 24, 32, 64))).shape)
        (2, 24, 32, 64)
    """

    def __init__(
        self,
        kind: str = "sinusoidal",
        max_length: int | None = None,
        grid_size: int | tuple[int, int] | None = None,
        resize_method: str = "bilinear_aligned",
        interleave: bool = True,
        normalize: bool = True,
        offset: float = 0.0,
        add: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("kind", kind, INPUT_AXES)
        check_choice("resize_method", resize_method, RESIZE_METHODS)
        if kind == "learned" and max_length is None:
            raise ValueError('"learned" positions need a `max_length`.')
        self.kind = kind
        self.max_length = max_length
        self.grid_size = None if grid_size is None else as_pair(grid_size)
        self.resize_method = resize_method
        self.interleave = interleave
        self.normalize = normalize
        self.offset = offset
        self.add = add
        self.supports_masking = True
        self.input_spec = keras.InputSpec(ndim=INPUT_AXES[kind])

    def build(self, input_shape: Shape) -> None:
        width = input_shape[-1]
        if self.kind == "sine_2d" and width % 2:
            raise ValueError(f'"sine_2d" positions need an even width; got {width}.')
        if self.kind.startswith("learned"):
            size = (self.max_length,) if self.kind == "learned" else self.grid_size
            size = size or input_shape[1:3]
            if None in size:
                raise ValueError(
                    '"learned_2d" positions need a `grid_size` for inputs of any size.'
                )
            initializer = keras.initializers.RandomNormal(stddev=0.02)
            self.table = self.add_weight((*size, width), initializer, name="table")

    def call(
        self,
        inputs: Tensor,
        start_index: Tensor = 0,
        mask: Tensor | None = None,
        inputs_mask: Tensor | None = None,
    ) -> Tensor:
        """Returns the shape of `inputs`.

        Args:
            inputs: A sequence or a grid.
            start_index: For sequences: the position of the first token, when decoding by steps.
            mask, inputs_mask: For "sine_2d": the cells that are not padding, (batch, rows,
                columns). Keras fills in one of the two names.
        """
        if self.kind == "sine_2d":
            encoding = self._sine_grid(inputs, all_of(mask, inputs_mask))
        elif self.kind == "learned_2d":
            _, rows, columns, _ = ops.shape(inputs)
            encoding = resize_grid(self.table, rows, columns, self.resize_method)[None]
        else:
            encoding = self._sequence(inputs, start_index)[None]
        encoding = ops.cast(encoding, self.compute_dtype)
        return inputs + encoding if self.add else encoding

    def _sequence(self, inputs: Tensor, start_index: Tensor) -> Tensor:
        _, length, width = ops.shape(inputs)
        steps = ops.arange(length, dtype="int32") + ops.cast(start_index, "int32")
        if self.kind == "sinusoidal":
            return sinusoids(steps, width, self.interleave)
        end = length + start_index
        if isinstance(end, int) and end > self.table.shape[0]:
            raise ValueError(f"{end} positions are more than `max_length`, {self.max_length}.")
        encoding = ops.take(self.table, steps, axis=0)
        if isinstance(end, int):
            return encoding
        # Compiled gathers clamp their indices, which would silently repeat the last position.
        return ops.where(ops.expand_dims(steps < self.max_length, 1), encoding, math.nan)

    def _sine_grid(self, inputs: Tensor, mask: Tensor | None) -> Tensor:
        _, rows, columns, width = ops.shape(inputs)
        valid = (
            ops.ones((1, rows, columns), "float32") if mask is None else ops.cast(mask, "float32")
        )
        halves = []
        for axis in (1, 2):
            count = ops.cumsum(valid, axis=axis) + self.offset
            if self.normalize:
                # A row of nothing but padding would otherwise get angles that overflow float16.
                total = ops.maximum(ops.sum(valid, axis=axis, keepdims=True), 1.0)
                count = count / (total + 1e-6) * (2 * math.pi)
            halves.append(sinusoids(count, width // 2, self.interleave))
        return ops.concatenate(halves, axis=-1)

    def compute_output_spec(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        masked = any(kwargs.get(name) is not None for name in ("mask", "inputs_mask"))
        per_example = self.add or (masked and self.kind == "sine_2d")
        shape = inputs.shape if per_example else (1, *inputs.shape[1:])
        return keras.KerasTensor(shape, self.compute_dtype)


def sinusoids(positions: Tensor, width: int, interleave: bool = True) -> Tensor:
    """(...) -> (..., width): sin and cos of position / 10000^(2i / width), in float32."""
    channels = np.arange(width)
    if not interleave:
        channels = np.concatenate([channels[0::2], channels[1::2]])
    rates = (10000.0 ** -(channels // 2 * 2 / width)).astype("float32")
    angles = ops.expand_dims(ops.cast(positions, "float32"), -1) * rates
    # Not `where`, which LiteRT's GPU cannot broadcast.
    is_cosine = (channels % 2).astype("float32")
    return ops.sin(angles) * (1 - is_cosine) + ops.cos(angles) * is_cosine
