"""The `data` section of a detection recipe."""

from typing import Self

import pydantic

from keras_transformers.data.box_augmentation import BoxAugmentation
from keras_transformers.schema import Settings


class LossSettings(Settings):
    """`MatchingLoss` describes these."""

    class_weight: pydantic.NonNegativeFloat | None = None
    l1_weight: pydantic.NonNegativeFloat = 5.0
    giou_weight: pydantic.NonNegativeFloat = 2.0
    no_object_weight: pydantic.PositiveFloat = 0.1
    auxiliary: bool = True


class DetectionSettings(Settings):
    """A recipe's `data` section. The two sides default to the starting model's."""

    short_side: pydantic.PositiveInt | None = None
    long_side: pydantic.PositiveInt | None = None
    augmentation: BoxAugmentation = BoxAugmentation()
    loss: LossSettings = LossSettings()

    @pydantic.model_validator(mode="after")
    def _sides_agree(self) -> Self:
        short, scales = self.short_side, self.augmentation.scales
        if short and short > (self.long_side or short):
            raise ValueError(f"short_side is {short}, so long_side must be at least that.")
        if short and scales and not min(scales) <= short <= max(scales):
            raise ValueError(
                f"the model would train at sides of {min(scales)} to {max(scales)} and be used at "
                f"{short}. Set augmentation.scales to go with short_side."
            )
        return self
