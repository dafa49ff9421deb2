"""ImageNet ResNets from transformers and from timm, alone or as a detector's backbone."""

import itertools
import re
from typing import Any

import numpy as np

from keras_transformers.checkpoints.checkpoint import Checkpoint
from keras_transformers.checkpoints.image_processor import IMAGENET_PIXELS, preprocessing_arguments
from keras_transformers.data.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from keras_transformers.errors import UserError
from keras_transformers.models import ResNet
from keras_transformers.tasks import Classification

NORM_NAMES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}
# Our part -> their convolution and its norm.
TIMM_NAMES = {
    "stem": ("conv1", "bn1"),
    "conv": ("layer{stage_1}.{unit}.conv{conv_1}", "layer{stage_1}.{unit}.bn{conv_1}"),
    "shortcut": ("layer{stage_1}.{unit}.downsample.0", "layer{stage_1}.{unit}.downsample.1"),
}
TRANSFORMERS_NAMES = {
    part: (f"{name}.convolution", f"{name}.normalization")
    for part, name in {
        "stem": "embedder.embedder",
        "conv": "encoder.stages.{stage}.layers.{unit}.layer.{conv}",
        "shortcut": "encoder.stages.{stage}.layers.{unit}.shortcut",
    }.items()
}
# The others have weights of the same names and shapes, and compute something else with them.
PLAIN_MODEL = re.compile(
    r"(tv_|gluon_)?resnet(18|26|34|50|101|152)(_v1b)?(\.\w+)?|microsoft/resnet-\d+"
)
PLAIN_SETTINGS = {
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
    "hidden_act": "relu",
    "num_channels": 3,
}
PROCESSOR = {"resample": 3, "size": 224, "crop_pct": 0.875, **IMAGENET_PIXELS}


def import_transformers(checkpoint: Checkpoint) -> Classification:
    check_plain(checkpoint, checkpoint.config)
    prefix = "resnet." if "resnet.embedder.embedder.convolution.weight" in checkpoint else ""
    steps = preprocessing_arguments(checkpoint, PROCESSOR)
    return _classifier(checkpoint, prefix, "classifier.1", steps)


def import_timm(checkpoint: Checkpoint) -> Classification:
    check_plain(checkpoint, {"backbone": checkpoint.setting("architecture")})
    stated = checkpoint.setting("pretrained_cfg", {})
    side = stated.get("input_size", (3, 224, 224))[-1]
    steps = {
        "image_size": side,
        "resize_to": int(side / stated.get("crop_pct", 0.875)),
        "resample": stated.get("interpolation", "bilinear"),
        "mean": stated.get("mean", IMAGENET_MEAN),
        "std": stated.get("std", IMAGENET_STD),
    }
    return _classifier(checkpoint, "", "fc", steps)


def check_plain(checkpoint: Checkpoint, config: dict[str, Any]) -> None:
    """`config` describes a transformers ResNet, or names a timm model as its `backbone`."""
    name = config.get("backbone") or config.get("architecture")
    if config.get("model_type") != "resnet" and not PLAIN_MODEL.fullmatch(str(name)):
        raise UserError(
            f"{checkpoint.name} is built on {name or config.get('model_type')!r}; only the plain "
            "ResNets of 18 to 152 layers are supported."
        )
    checkpoint.require(PLAIN_SETTINGS, config)


def _classifier(
    checkpoint: Checkpoint, prefix: str, head: str, steps: dict[str, Any]
) -> Classification:
    values = checkpoint.module("head", head) if f"{head}.weight" in checkpoint else {}
    count = len(values.get("head/bias", ()))
    model = read_resnet(checkpoint, prefix, values, num_classes=count or None)
    return Classification(model, checkpoint.labels(count), from_logits=True, **steps)


def read_resnet(
    checkpoint: Checkpoint, prefix: str, head: dict[str, np.ndarray], **options: Any
) -> ResNet:
    """The ResNet whose weights' names start with `prefix`. Its size is read from those."""
    names = TIMM_NAMES if f"{prefix}conv1.weight" in checkpoint else TRANSFORMERS_NAMES

    def theirs(part: str, stage: int = 0, unit: int = 0, conv: int = 0) -> list[str]:
        places = {"stage": stage, "unit": unit, "conv": conv}
        places |= {"stage_1": stage + 1, "conv_1": conv + 1}
        return [prefix + name.format(**places) for name in names[part]]

    def count(*outer: int) -> int:
        """The stages; or a stage's units; or a unit's convolutions."""
        kernels = (f"{theirs('conv', *[*outer, at])[0]}.weight" for at in itertools.count())
        return len(list(itertools.takewhile(checkpoint.__contains__, kernels)))

    stages, convs = [count(stage) for stage in range(count())], count(0, 0)
    values = head | _conv_and_norm(checkpoint, "stem", *theirs("stem"))
    for stage, units in enumerate(stages):
        for unit in range(units):
            parts = {f"conv_{at}": theirs("conv", stage, unit, at) for at in range(convs)}
            if f"{(shortcut := theirs('shortcut', stage, unit))[0]}.weight" in checkpoint:
                parts["shortcut"] = shortcut
            for ours, pair in parts.items():
                values |= _conv_and_norm(checkpoint, f"stage_{stage}_unit_{unit}/{ours}", *pair)
    model = ResNet(stages, convs == 3, len(values["stem/bias"]), **options)
    checkpoint.assign(model, values)
    return model


def _conv_and_norm(
    checkpoint: Checkpoint, ours: str, conv: str, norm: str
) -> dict[str, np.ndarray]:
    checkpoint.ignore(f"{norm}.num_batches_tracked")
    constants = {f"{ours}/{name}": checkpoint[f"{norm}.{key}"] for name, key in NORM_NAMES.items()}
    return checkpoint.module(ours, conv, has_bias=False) | constants
