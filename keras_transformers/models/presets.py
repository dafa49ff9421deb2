"""Named model sizes: for each model class, the constructor arguments of each preset."""

from typing import Any


def _vit(patch_size: int, depth: int, width: int, num_heads: int, **more: Any) -> dict[str, Any]:
    sizes = {"patch_size": patch_size, "depth": depth, "width": width, "num_heads": num_heads}
    return {**sizes, "hidden_dim": 4 * width, **more}


def _transformer(vocabulary_size: int, depth: int, width: int, **more: Any) -> dict[str, Any]:
    sizes = {"vocabulary_size": vocabulary_size, "depth": depth, "width": width}
    return {**sizes, "num_heads": width // 64, "hidden_dim": 4 * width, **more}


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
}
