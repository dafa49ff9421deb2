"""What the models ask of a backbone that may be any Keras model."""

import keras


def map_channels(backbone: keras.Model) -> list[int]:
    """The channels of each feature map that it gives."""
    shape = getattr(backbone, "input_shape", (None, None, None, 3))
    maps = keras.tree.flatten(backbone(keras.KerasTensor(shape)))
    if any(len(each.shape) != 4 for each in maps):
        raise ValueError(
            "The backbone must give feature maps, (batch, height, width, channels); "
            f"it gives {[each.shape for each in maps]}."
        )
    return [each.shape[-1] for each in maps]
