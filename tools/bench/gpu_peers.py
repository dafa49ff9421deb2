"""PyTorch's side of `gpu.py`."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

import torch
import transformers as hf
from contest import SCENE_CLASSES, entry, made_up_objects, serve
from gpu_cases import HEADS, HIDDEN, LENGTHS, REPEATS, WIDTH, examples, normal, predictions
from torch import nn
from torch_step import autocast_step
from torch_transformer import BaseTransformer
from transformers.loss.loss_for_object_detection import ForObjectDetectionLoss

sys.path.insert(0, str(Path(__file__).parents[1]))
import setr_torch

ENTRY = entry()
HEAT = ENTRY.family
BLOCK = {"dim_feedforward": HIDDEN, "dropout": 0.0, "batch_first": True}
COCO = {"num_labels": 91, "auxiliary_loss": True}
MODULES = {
    "attention": lambda: nn.MultiheadAttention(WIDTH, HEADS, batch_first=True),
    "encoder block": lambda: nn.TransformerEncoderLayer(WIDTH, HEADS, **BLOCK),
    "decoder block": lambda: nn.TransformerDecoderLayer(WIDTH, HEADS, **BLOCK),
    "transformer": BaseTransformer,
    "vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000)),
    "detr": lambda: hf.DetrForObjectDetection(hf.DetrConfig(**COCO)),
    "deformable": lambda: hf.DeformableDetrForObjectDetection(hf.DeformableDetrConfig(**COCO)),
    "setr": lambda: setr_torch.SETR("pup", SCENE_CLASSES, 12, 768, 512),
}


def module() -> nn.Module:
    return MODULES[HEAT]().to("cuda", memory_format=torch.channels_last)


def compiled(function: Callable) -> Callable:
    return torch.compile(function, dynamic=False) if "compiled" in ENTRY.name else function


def repeated(call: Callable[[], object]) -> Callable[[], None]:
    def calls() -> None:
        for _ in range(REPEATS):
            call()
        torch.cuda.synchronize()

    return calls


def on_gpu(array: object) -> torch.Tensor:
    tensor = torch.from_numpy(array).to("cuda")
    return tensor if tensor.is_floating_point() else tensor.long()


def labels_of(objects: torch.Tensor) -> list[dict]:
    return [{"class_labels": rows[:, 4].long(), "boxes": rows[:, :4]} for rows in objects]


def layer_pass(length: int, batch: int) -> Callable[[], None]:
    layer, tokens = module(), on_gpu(normal(batch, length, WIDTH)).bfloat16().requires_grad_()
    causal = nn.Transformer.generate_square_subsequent_mask(length, "cuda")

    @compiled
    def total(x: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            if HEAT == "attention":
                return layer(x, x, x, need_weights=False)[0].square().sum()
            more = (x, causal) if HEAT == "decoder block" else ()
            return layer(x, *more, **{"tgt_is_causal": True} if more else {}).square().sum()

    return repeated(lambda: torch.autograd.grad(total(tokens), [tokens, *layer.parameters()]))


def loss_pass(batch: int) -> Callable[[], None]:
    found, config = on_gpu(predictions(batch)).requires_grad_(), hf.DetrConfig(**COCO)
    labels = labels_of(on_gpu(made_up_objects(batch)))

    def gradient() -> object:
        boxes, logits = found.transpose(0, 1).split([4, 92], -1)
        arguments = logits[-1], labels, "cuda", boxes[-1], config, logits, boxes
        return torch.autograd.grad(ForObjectDetectionLoss(*arguments)[0], found)

    return repeated(gradient)


def batch_of(size: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs, targets = map(on_gpu, examples(HEAT, size))
    return inputs.permute(0, 3, 1, 2) if inputs.ndim == 4 else inputs, targets


def forward(batch: int) -> Callable[[], None]:
    model, inputs = module().bfloat16().eval(), batch_of(batch)[0]
    inputs = inputs.bfloat16() if inputs.is_floating_point() else inputs
    outputs = compiled(lambda x: model(x).argmax(-1) if HEAT == "transformer" else model(x))
    return repeated(torch.no_grad()(lambda: outputs(inputs)))


def train(batch: int) -> Callable[[], None]:
    model, (inputs, targets) = module().train(), batch_of(batch)
    labels = labels_of(targets) if HEAT in ("detr", "deformable") else targets

    @compiled
    def loss() -> torch.Tensor:
        if HEAT == "transformer":
            return model.loss(inputs)
        if HEAT == "setr":
            return setr_torch.loss(model(inputs), targets)
        return model(inputs, labels=labels).loss

    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
    return repeated(autocast_step(model, optimizer, loss))


if __name__ == "__main__":
    torch.backends.cudnn.benchmark = True
    works = {name: functools.partial(layer_pass, length) for name, length in LENGTHS.items()}
    works |= {"loss": loss_pass, "forward": forward, "train": train}
    serve({name: functools.cache(work) for name, work in works.items()})
