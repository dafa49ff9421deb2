"""Builds a detector from a recipe's preset, on an ImageNet classifier's backbone."""

from typing import Any

import keras

from keras_transformers.models import PRESETS, ResNet
from keras_transformers.models.detector import AS_BACKBONE
from keras_transformers.quiet import log
from keras_transformers.tasks import model_options
from keras_transformers.tasks.task import Task


def new_detector(
    preset: str, options: dict[str, Any], num_classes: int, backbone: Task | None
) -> keras.Model:
    family = model_options.family_of(preset, "DETR", "DeformableDETR")
    changes: dict[str, Any] = {"num_classes": num_classes}
    if backbone is not None:
        resnet = model_options.backbone_model(backbone.model, ResNet, options)
        usual_name = PRESETS[family][preset]["backbone"]
        usual = model_options.preset("ResNet", usual_name)
        if (resnet.stages, resnet.bottleneck) != (usual["stages"], usual.get("bottleneck", True)):
            log.warning("%s gets model.backbone in place of its %s.", preset, usual_name)
        is_dilated = usual.get("dilated", False)
        changes["backbone"] = resnet.adapted(num_classes=None, dilated=is_dilated, **AS_BACKBONE)
    return model_options.new_model(family, preset, options, **changes)
