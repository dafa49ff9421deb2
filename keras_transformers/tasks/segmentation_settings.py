"""The `data` section of a segmentation recipe."""

import statistics
from typing import Annotated, Any, Literal

import pydantic

from keras_transformers.data.mask_augmentation import MaskAugmentation
from keras_transformers.data.mask_files import LARGEST_VALUE
from keras_transformers.data.masked_images import MaskedImages
from keras_transformers.data.preprocessing import Size
from keras_transformers.losses.pixel_loss import AUXILIARY_WEIGHT
from keras_transformers.schema import Settings

# A window of a larger image would see too little around it.
MOST_WINDOWS_ACROSS = 2

Ignored = Annotated[int | None, pydantic.Field(ge=0, le=LARGEST_VALUE)]


class PixelLossSettings(Settings):
    average_over: Literal["labelled", "all"] = "labelled"
    auxiliary_weight: pydantic.NonNegativeFloat = AUXILIARY_WEIGHT
    dice_weight: pydantic.NonNegativeFloat = 0.0


class SegmentationSettings(Settings):
    """`Windows` describes the sizes. A trained model keeps those that are left out."""

    image_size: Size | None = None
    stride: Size | None = None
    short_side: pydantic.PositiveInt | None = None
    long_side: pydantic.PositiveInt | None = None
    ignore: Ignored = None
    augmentation: MaskAugmentation = MaskAugmentation()
    loss: PixelLossSettings = PixelLossSettings()

    def sides(self, examples: MaskedImages, window: tuple[int, int]) -> dict[str, Any]:
        """By default, images keep about the scale of the usual one in `examples`."""
        usual = round(statistics.median(min(image.size) for image in examples.images))
        fitting = min(max(usual, min(window)), MOST_WINDOWS_ACROSS * min(window))
        short_side = self.short_side or min(fitting, self.long_side or fitting)
        return {"short_side": short_side, "long_side": self.long_side, "stride": self.stride}
