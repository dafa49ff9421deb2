"""Deformable DETR's feature maps: projected to one width and laid out as one sequence."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_transformers.layers import GroupNorm, PositionalEncoding
from keras_transformers.layers.base import Shape, Tensor
from keras_transformers.models.detector import NORM_EPSILON, flattened, shrunk_mask
from keras_transformers.models.resnet import convolve

# C3 to C5. Further levels are made from the last.
MOST_BACKBONE_LEVELS = 3


class Projection(keras.layers.Layer):
    """A 1x1 convolution, or a 3x3 one that halves the map; then a group norm."""

    def __init__(self, width: int, halves: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.width, self.halves = width, halves
        self.norm = GroupNorm(32, epsilon=NORM_EPSILON, name="norm", dtype=self.dtype_policy)

    def build(self, input_shape: Shape) -> None:
        size = 3 if self.halves else 1
        shape = (size, size, input_shape[-1], self.width)
        self.kernel = self.add_weight(shape, "glorot_uniform", name="kernel")
        self.bias = self.add_weight((self.width,), "zeros", name="bias")
        self.norm.build((None, None, None, self.width))

    def call(self, features: Tensor) -> Tensor:
        return self.norm(ops.add(convolve(features, self.kernel, 1 + self.halves), self.bias))


class Pyramid(keras.layers.Layer):
    """A backbone's maps and the images' mask -> the cells of `num_levels` maps, one after another.

    The result has `tokens` and `positions`, (batch, cells, width); `centres`, (batch, cells, 2), as
    shares of the unpadded image; `levels`, (cells,); and `level_shapes`, (levels, 2). With a mask,
    it also has `mask`, (batch, cells), and `valid_shares`, (batch, levels, 2).
    """

    def __init__(self, channels: Sequence[int], width: int, num_levels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = list(channels[-min(num_levels, MOST_BACKBONE_LEVELS) :])
        self.width, self.num_levels = width, num_levels
        self.build()

    def build(self, maps_shape: Shape | None = None) -> None:
        policy, taken = {"dtype": self.dtype_policy}, len(self.channels)
        inputs = [*self.channels, self.channels[-1], *[self.width] * self.num_levels]
        self.projections = [
            Projection(self.width, level >= taken, name=f"projection_{level}", **policy)
            for level in range(self.num_levels)
        ]
        for projection, channels in zip(self.projections, inputs, strict=False):
            projection.build((None, None, None, channels))
        self.positions = PositionalEncoding("sine_2d", offset=-0.5, add=False, **policy)
        self.positions.build((None, None, None, self.width))
        unit_normal = keras.initializers.RandomNormal(stddev=1.0)
        self.table = self.add_weight((self.num_levels, self.width), unit_normal, name="table")

    def call(self, maps: list[Tensor], image_mask: Tensor | None = None) -> dict[str, Tensor]:
        sources = maps[-len(self.channels) :]
        grids: list[Tensor] = []
        for level, projection in enumerate(self.projections):
            # The first extra level is made from the backbone's own map, not from its projection.
            grids.append(
                projection(grids[-1] if level > len(sources) else sources[: level + 1][-1])
            )
        parts = [self._level(level, grid, image_mask) for level, grid in enumerate(grids)]
        return {
            name: ops.concatenate(
                [part[name] for part in parts], axis=int(name not in ("levels", "level_shapes"))
            )
            for name in parts[0]
        }

    def _level(self, level: int, grid: Tensor, image_mask: Tensor | None) -> dict[str, Tensor]:
        batch, rows, columns, _ = ops.shape(grid)
        mask = shrunk_mask(image_mask, grid)
        shape = ops.reshape(ops.convert_to_tensor([rows, columns], "int32"), (1, 2))
        part = {
            "tokens": flattened(grid),
            "positions": flattened(self.positions(grid, mask=mask)) + self.table[level],
            "levels": ops.full((rows * columns,), level, "float32"),
            "level_shapes": shape,
        }
        sides = valid = ops.reshape(ops.cast(ops.take(shape, [1, 0], axis=1), "float32"), (1, 1, 2))
        if mask is not None:
            counts = [ops.sum(edge, (1, 2), keepdims=True) for edge in (mask[:, :1], mask[..., :1])]
            valid = ops.maximum(ops.concatenate(counts, axis=2), 1.0)
            part |= {"mask": flattened(mask), "valid_shares": valid / sides}
        cells = ops.arange(rows * columns, dtype="int32")
        centres = ops.cast(ops.stack([cells % columns, cells // columns], axis=1), "float32") + 0.5
        return part | {"centres": ops.tile(centres[None], (batch, 1, 1)) / valid}
