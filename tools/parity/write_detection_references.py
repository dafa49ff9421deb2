"""Runs in the peers' environment: writes detectors, and transformers' results for them.

Usage: write_detection_references.py FOLDER [PHOTOGRAPH]

FOLDER gets small random checkpoints with their outputs, loss terms and gradients; two are also the
samples in tests/checkpoints. With a PHOTOGRAPH, it gets those of full size too.
"""

import copy
import sys
from pathlib import Path

import numpy as np
import timm
import torch
import transformers as hf
from PIL import Image
from transformers.loss.loss_deformable_detr import (
    DeformableDetrHungarianMatcher,
    DeformableDetrImageLoss,
)

TERMS = ("loss_ce", "loss_bbox", "loss_giou")
# The paper's, but for the class weight: transformers fixes that at 1 in the loss.
WEIGHTS = {"class_cost": 1, "bbox_cost": 5, "giou_cost": 2}
VARIANTS = {
    "deformable": {},
    "deformable_refine": {"with_box_refine": True},
    "deformable_two_stage": {"with_box_refine": True, "two_stage": True},
}


def small(config_type: type, stages: list[str], **more) -> hf.PretrainedConfig:
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    backbone = hf.ResNetConfig(
        embedding_size=4,
        hidden_sizes=[4, 8, 16, 32],
        depths=[1, 1, 1, 1],
        layer_type="basic",
        out_features=stages,
    )
    return config_type(
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()},
        backbone_config=backbone,
        num_labels=3,
        num_queries=8,
        **more,
    )


@torch.no_grad()
def randomized(model: hf.PreTrainedModel) -> hf.PreTrainedModel:
    """Kernels that start at zero, and norms that start as nothing, would hide mistakes."""
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if name.endswith("running_var"):
            tensor.uniform_(0.7, 1.3)
        elif tensor.dim() == 1 and tensor.is_floating_point():
            tensor += 0.1 * torch.randn_like(tensor)
        elif name.endswith(("embeddings.weight", "level_embed")):
            # Queries that are much alike would leave the matching to rounding.
            tensor.normal_()
        elif tensor.dim() > 1:
            tensor.normal_(std=0.8 * tensor[0].numel() ** -0.5)
    return model


def batch(height: int, width: int, classes: int) -> tuple[torch.Tensor, ...]:
    """Three images, two of them padded, with 4, 1 and no objects."""
    mask = torch.ones(3, height, width, dtype=torch.bool)
    mask[1, height * 2 // 3 :] = mask[2, :, width * 3 // 4 :] = False
    boxes = torch.cat([0.3 + 0.4 * torch.rand(3, 4, 2), 0.1 + 0.3 * torch.rand(3, 4, 2)], 2)
    labels = torch.randint(classes, (3, 4, 1))
    labels[1, 1:] = labels[2] = -1
    pixels = torch.randint(-8, 8, (3, 3, height, width)) / 4
    return pixels * mask[:, None], mask, torch.cat([boxes, labels], 2)


def proposal_terms(outputs, targets: list[dict], classes: int) -> dict[str, torch.Tensor]:
    """transformers leaves these out of its total, so its own loss is applied to them here."""
    matcher = DeformableDetrHungarianMatcher(**WEIGHTS)
    loss = DeformableDetrImageLoss(matcher, classes, 0.25, ["labels", "boxes"])
    found = {
        "logits": outputs.enc_outputs_class,
        "pred_boxes": outputs.enc_outputs_coord_logits.sigmoid(),
    }
    return loss(found, [each | {"class_labels": 0 * each["class_labels"]} for each in targets])


def add_auxiliary_terms(model: hf.PreTrainedModel, outputs, states: list, targets: list) -> None:
    """As the paper has them. transformers' own switch also changes what DETR's decoder computes."""
    normed = model.model.decoder.layernorm(torch.stack(states))
    layers = model.class_labels_classifier(normed), model.bbox_predictor(normed).sigmoid()
    config = copy.deepcopy(model.config)
    config.auxiliary_loss = True
    outputs.loss, outputs.loss_dict, _ = model.loss_function(
        outputs.logits, targets, model.device, outputs.pred_boxes, config, *layers
    )


def write_results(model: hf.PreTrainedModel, folder: Path, size: tuple[int, int]) -> None:
    """The gradients are stored as a checkpoint, so that importing gives them our names."""
    model.eval().save_pretrained(folder)
    classes = model.config.num_labels
    pixels, mask, objects = batch(*size, classes)
    kept = (rows[rows[:, 4] >= 0] for rows in objects)
    targets = [{"class_labels": rows[:, 4].long(), "boxes": rows[:, :4]} for rows in kept]
    states = []
    for layer in model.model.decoder.layers:
        layer.register_forward_hook(lambda _, __, state: states.append(state))
    outputs = model.requires_grad_()(pixels, mask.long(), labels=targets)
    if not model.config.auxiliary_loss:
        add_auxiliary_terms(model, outputs, states, targets)
    suffixes = [*(f"_{at}" for at in range(model.config.decoder_layers - 1)), ""]
    terms = [[outputs.loss_dict[term + suffix] for term in TERMS] for suffix in suffixes]
    loss = outputs.loss
    if getattr(model.config, "two_stage", False):
        terms.append([proposal_terms(outputs, targets, classes)[term] for term in TERMS])
        loss = loss + sum(w * x for w, x in zip(WEIGHTS.values(), terms[-1], strict=True))
    loss.backward()
    arrays = {
        "images": pixels.permute(0, 2, 3, 1),
        "mask": mask,
        "objects": objects,
        "boxes": outputs.pred_boxes,
        "logits": outputs.logits,
        "terms": torch.stack([torch.stack(layer) for layer in terms]),
        "loss": loss,
    }
    np.savez_compressed(folder / "outputs", **{k: x.detach().numpy() for k, x in arrays.items()})
    gradients = copy.deepcopy(model)
    for theirs, stored in zip(model.parameters(), gradients.parameters(), strict=True):
        stored.data = torch.zeros_like(theirs) if theirs.grad is None else theirs.grad
    gradients.save_pretrained(folder.with_name(f"{folder.name}_gradients"))


def deformable(config: hf.DeformableDetrConfig) -> hf.PreTrainedModel:
    # With tied weights, transformers shares the heads that refinement should keep apart.
    config.tie_word_embeddings = not config.with_box_refine
    model = hf.DeformableDetrForObjectDetection(config)
    # Untied, its decoder has copies of those heads; in the paper's code it has the heads.
    for name in ("bbox_embed", "class_embed"):
        if getattr(model.model.decoder, name) is not None:
            setattr(model.model.decoder, name, getattr(model, name))
    return randomized(model)


def write_small(folder: Path) -> None:
    losses = {"auxiliary_loss": True, **WEIGHTS}
    config = small(hf.DetrConfig, ["stage4"], d_model=16, **losses)
    write_results(randomized(hf.DetrForObjectDetection(config)), folder / "detr", (70, 100))
    for name, options in VARIANTS.items():
        options = {"d_model": 64, "two_stage_num_proposals": 8, **losses, **options}
        config = small(hf.DeformableDetrConfig, ["stage2", "stage3", "stage4"], **options)
        write_results(deformable(config), folder / name, (70, 100))


def write_full(folder: Path, photograph: Image.Image) -> None:
    losses, size = {"auxiliary_loss": True, **WEIGHTS}, (150, 200)
    model = hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50", **WEIGHTS)
    write_results(model, folder / "detr_r50", size)
    config = hf.DetrConfig(dilation=True, encoder_layers=1, decoder_layers=2, **WEIGHTS)
    write_results(randomized(hf.DetrForObjectDetection(config)), folder / "detr_dc5", size)
    for name, options in VARIANTS.items():
        config = hf.DeformableDetrConfig(num_labels=91, **losses, **options)
        write_results(deformable(config), folder / f"{name}_r50", size)

    with torch.no_grad():
        inputs = hf.AutoImageProcessor.from_pretrained("facebook/detr-resnet-50")(
            photograph, return_tensors="pt"
        )
        outputs = model(**inputs)
        arrays = {"boxes": outputs.pred_boxes, "logits": outputs.logits}
        arrays["images"] = inputs.pixel_values.permute(0, 2, 3, 1)
        pixels = inputs.pixel_values[..., :224, :256]
        resnet = hf.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
        arrays["microsoft/resnet-50"] = resnet(pixels).logits
        resnet = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
        arrays["timm/resnet18.a1_in1k"] = resnet(pixels)
    np.savez(folder / "photograph", **{name: x.numpy() for name, x in arrays.items()})


if __name__ == "__main__":
    torch.manual_seed(0)
    write_small(Path(sys.argv[1]))
    if len(sys.argv) > 2:
        write_full(Path(sys.argv[1]), Image.open(sys.argv[2]))
