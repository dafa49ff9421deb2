"""Images to tokens: equation 1 of the ViT paper."""

from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import Configured, Shape, Tensor, as_pair, register


@register
class PatchEmbedding(Configured):
    """Projects each patch of (batch, height, width, channels) to one token.

    Pixels past the last whole patch, at the bottom and on the right, are not used.

    Args:
        patch_size: One number, or (height, width).
        width: Width of a token.
        flatten: Return (batch, rows * columns, width), row by row. Otherwise the result is the
            grid, (batch, rows, columns, width), which the 2-D positional encodings take.

    Example:
        >>> tuple(PatchEmbedding(patch_size=16, width=64)(keras.ops.zeros((2, 64, 96, 3))).shape)
        (2, 24, 64)
    """

    def __init__(
        self, patch_size: int | tuple[int, int], width: int, flatten: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.patch_size = as_pair(patch_size)
        self.width = width
        self.flatten = flatten
        self.projection = keras.layers.Conv2D(
            width,
            self.patch_size,
            strides=self.patch_size,
            kernel_initializer="lecun_normal",
            data_format="channels_last",
            name="projection",
            dtype=self.dtype_policy,
        )

    def build(self, input_shape: Shape) -> None:
        self.projection.build(input_shape)

    def call(self, images: Tensor) -> Tensor:
        if 0 in self._grid_size(images.shape):
            raise ValueError(
                f"An image of {images.shape[1]}x{images.shape[2]} pixels holds no whole "
                f"{self.patch_size[0]}x{self.patch_size[1]} patch."
            )
        grid = self.projection(images)
        return flatten_grid(grid) if self.flatten else grid

    def _grid_size(self, shape: Shape) -> list[int | None]:
        sides = zip(shape[1:3], self.patch_size, strict=True)
        return [None if side is None else side // patch for side, patch in sides]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        rows, columns = self._grid_size(input_shape)
        if not self.flatten:
            return (input_shape[0], rows, columns, self.width)
        return (
            input_shape[0],
            None if rows is None or columns is None else rows * columns,
            self.width,
        )


def flatten_grid(grid: Tensor) -> Tensor:
    """(batch, rows, columns, width) -> (batch, rows * columns, width)."""
    batch, rows, columns, width = ops.shape(grid)
    return ops.reshape(grid, (batch, rows * columns, width))
