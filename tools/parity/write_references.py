"""Runs in the peers' environment: writes their checkpoints and outputs into a folder.

Usage: write_references.py FOLDER PHOTOGRAPH
"""

import copy
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers as hf
from PIL import Image
from torch import nn

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": 48}
RESIZES = {
    "bilinear_aligned": {"mode": "bilinear", "align_corners": True},
    "bilinear": {"mode": "bilinear"},
    "bicubic": {"mode": "bicubic"},
    "bicubic_antialiased": {"mode": "bicubic", "antialias": True},
}


def randomized(module: nn.Module, scale: float = 0.1) -> nn.Module:
    for parameter in module.parameters():
        parameter += scale * torch.randn_like(parameter)
    return module.eval()


def outputs_of(model: hf.PreTrainedModel, images: dict[str, torch.Tensor]) -> dict:
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    arrays = {}
    for name, pixels in images.items():
        outputs = model(pixels, **options)
        arrays[f"{name}/images"] = pixels.permute(0, 2, 3, 1)
        arrays[f"{name}/outputs"] = outputs.logits if "logits" in outputs else outputs.pooler_output
        arrays[f"{name}/tokens"] = tokens = model.base_model(pixels, **options).last_hidden_state
        exact = copy.deepcopy(model.base_model).double()(pixels.double(), **options)
        arrays[f"{name}/rounding"] = (tokens - exact.last_hidden_state).abs().max()
    return arrays


def published(hub_id: str, model_class: type, photograph: Image.Image) -> dict:
    processor = hf.AutoImageProcessor.from_pretrained(hub_id)
    pixels = processor(photograph, return_tensors="pt").pixel_values
    wide = nn.functional.interpolate(pixels, (224, 336), mode="bilinear")
    return outputs_of(model_class.from_pretrained(hub_id), {"square": pixels, "wide": wide})


def saved(model: hf.PreTrainedModel, folder: Path) -> dict:
    randomized(model).save_pretrained(folder, max_shard_size="40KB")
    images = {"square": torch.randn(2, 3, 48, 48), "wide": torch.randn(2, 3, 32, 80)}
    return outputs_of(model, images)


def hybrid() -> dict:
    model = randomized(timm.create_model("vit_base_r50_s16_224", depth=1, num_classes=5), 0.02)
    for module in model.modules():
        # timm's epsilons differ from those of the paper's code.
        if isinstance(module, nn.GroupNorm):
            module.eps = 1e-6
        elif isinstance(module, timm.layers.StdConv2dSame):
            module.eps = 2e-5 * float(module.weight.std())
    pixels = torch.randn(1, 3, 224, 224)
    return {**model.state_dict(), "images": pixels.permute(0, 2, 3, 1), "outputs": model(pixels)}


def transformer(norm_first: bool) -> dict:
    model = nn.Transformer(16, 4, 2, 2, 32, dropout=0, batch_first=True, norm_first=norm_first)
    source, target = torch.randn(2, 7, 16), torch.randn(2, 5, 16)
    padding = torch.arange(7) >= torch.tensor([[7], [4]])
    outputs = randomized(model).train()(
        source,
        target,
        tgt_mask=model.generate_square_subsequent_mask(5),
        src_key_padding_mask=padding,
        memory_key_padding_mask=padding,
    )
    inputs = {"source": source, "target": target, "mask": ~padding}
    return {**model.state_dict(), **inputs, "outputs": outputs}


def resized_grids() -> dict:
    grid = torch.randn(1, 3, 7, 9)
    resized = {
        name: nn.functional.interpolate(grid, (12, 4), **how) for name, how in RESIZES.items()
    }
    return {name: x[0].permute(1, 2, 0) for name, x in {"grid": grid, **resized}.items()}


@torch.no_grad()
def main(folder: Path, photograph: Image.Image) -> None:
    torch.manual_seed(0)
    small_models = {
        "vit_pooler": hf.ViTModel(hf.ViTConfig(**SMALL, intermediate_size=64, qkv_bias=False)),
        "vit_tanh": hf.ViTForImageClassification(
            hf.ViTConfig(**SMALL, intermediate_size=64, hidden_act="gelu_new", num_labels=3)
        ),
        "dinov2_swiglu": hf.Dinov2ForImageClassification(
            hf.Dinov2Config(**SMALL, patch_size=16, use_swiglu_ffn=True, num_labels=3)
        ),
    }
    references = {
        "vit": published("google/vit-base-patch16-224", hf.ViTForImageClassification, photograph),
        "dinov2": published("facebook/dinov2-small", hf.Dinov2Model, photograph),
        **{name: saved(model, folder / name) for name, model in small_models.items()},
        "hybrid": hybrid(),
        "post_norm": transformer(norm_first=False),
        "pre_norm": transformer(norm_first=True),
        "grids": resized_grids(),
    }
    for name, tensors in references.items():
        np.savez(folder / name, **{key: tensor.numpy() for key, tensor in tensors.items()})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Image.open(sys.argv[2]))
