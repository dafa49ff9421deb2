"""Named model sizes: for each model class, the constructor arguments of each preset."""

from typing import Any, Self

from keras_transformers.layers.base import check_choice


def _vit(patch_size: int, depth: int, width: int, num_heads: int, **more: Any) -> dict[str, Any]:
    sizes = {"patch_size": patch_size, "depth": depth, "width": width, "num_heads": num_heads}
    return {**sizes, "hidden_dim": 4 * width, **more}


def _transformer(vocabulary_size: int, depth: int, width: int, **more: Any) -> dict[str, Any]:
    sizes = {"vocabulary_size": vocabulary_size, "depth": depth, "width": width}
    return {**sizes, "num_heads": width // 64, "hidden_dim": 4 * width, **more}


def _resnet(*stages: int, **more: Any) -> dict[str, Any]:
    return {"stages": stages, **more}


def _for_coco(backbone: str, **more: Any) -> dict[str, Any]:
    # COCO's 80 classes have ids up to 90, and the papers give every id an output.
    return {"num_classes": 91, "backbone": backbone, **more}


def _setr(head: str, backbone: str, **more: Any) -> dict[str, Any]:
    # Cityscapes' classes and crop, which the paper's parameter counts are for.
    return {"num_classes": 19, "image_size": (768, 768), "head": head, "backbone": backbone, **more}


LIGHT_HEAD = {
    "channels": 128,
    "stages": 3,
    "auxiliary": False,
    "class_token": True,
    "image_size": (256, 256),
}
TWO_STAGE = {"refine_boxes": True, "two_stage": True}
NO_DROPOUT = {"dropout": 0.0, "attention_dropout": 0.0, "hidden_dropout": 0.0}

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "Transformer": {
        "transformer_base": _transformer(37_000, 6, 512),
        "transformer_big": _transformer(37_000, 6, 1024, dropout=0.3),
        # Not from the paper: small enough to train from nothing on a laptop. Pre-norm
        # learns much faster in a short run.
        "transformer_small": _transformer(8000, 3, 256, norm_first=True),
        "transformer_tiny": _transformer(4000, 2, 128, norm_first=True),
    },
    "ViT": {
        "vit_ti16": _vit(16, 12, 192, 3),
        "vit_s16": _vit(16, 12, 384, 6),
        "vit_b16": _vit(16, 12, 768, 12),
        "vit_b32": _vit(32, 12, 768, 12),
        "vit_l16": _vit(16, 24, 1024, 16, dropout=0.1),
        "vit_l32": _vit(32, 24, 1024, 16, dropout=0.1),
        "vit_h14": _vit(14, 32, 1280, 16, dropout=0.1),
        "vit_r50_b16": _vit(1, 12, 768, 12, dropout=0.1, resnet_stages=(3, 4, 9)),
        # Not from the paper: small enough to train from nothing on a laptop.
        "vit_micro4": _vit(4, 4, 64, 4, image_size=(32, 32)),
    },
    "ResNet": {
        "resnet18": _resnet(2, 2, 2, 2, bottleneck=False),
        "resnet34": _resnet(3, 4, 6, 3, bottleneck=False),
        "resnet50": _resnet(3, 4, 6, 3),
        "resnet50_dc5": _resnet(3, 4, 6, 3, dilated=True),
        "resnet101": _resnet(3, 4, 23, 3),
        "resnet101_dc5": _resnet(3, 4, 23, 3, dilated=True),
    },
    "DETR": {
        "detr_r18": _for_coco("resnet18"),
        "detr_r50": _for_coco("resnet50"),
        "detr_r50_dc5": _for_coco("resnet50_dc5"),
        "detr_r101": _for_coco("resnet101"),
        "detr_r101_dc5": _for_coco("resnet101_dc5"),
    },
    "DeformableDETR": {
        "deformable_r50_single_scale": _for_coco("resnet50", num_levels=1),
        "deformable_r50": _for_coco("resnet50"),
        "deformable_r50_refine": _for_coco("resnet50", refine_boxes=True),
        "deformable_r50_two_stage": _for_coco("resnet50", **TWO_STAGE),
        # Not from the paper: small enough to train from an ImageNet backbone on a laptop.
        "deformable_small": _for_coco(
            "resnet18",
            **{"depth": 2, "decoder_depth": 3, "width": 128, "num_heads": 4, "hidden_dim": 512},
            **{"num_queries": 100, **TWO_STAGE, **NO_DROPOUT},
        ),
    },
    "SETR": {
        "setr_naive_b16": _setr("naive", "vit_b16"),
        "setr_pup_b16": _setr("pup", "vit_b16"),
        "setr_mla_b16": _setr("mla", "vit_b16"),
        "setr_naive_l16": _setr("naive", "vit_l16"),
        "setr_pup_l16": _setr("pup", "vit_l16"),
        "setr_mla_l16": _setr("mla", "vit_l16"),
        # Not from the paper: small enough to train on a laptop.
        "setr_naive_light": _setr("naive", "vit_s16", **LIGHT_HEAD),
        "setr_pup_light": _setr("pup", "vit_s16", **LIGHT_HEAD),
        "setr_mla_light": _setr("mla", "vit_s16", **LIGHT_HEAD),
        "setr_micro": _setr("pup", "vit_micro4", channels=32, stages=2, image_size=(64, 64)),
    },
}


class HasPresets:
    """For the model classes that `PRESETS` names, and their subclasses."""

    @classmethod
    def from_preset(cls, name: str, /, **overrides: Any) -> Self:
        """A freshly initialised model of a named size. `overrides` are constructor arguments."""
        presets = next(PRESETS[each.__name__] for each in cls.__mro__ if each.__name__ in PRESETS)
        check_choice("name", name, presets)
        return cls(**{**presets[name], **overrides})
