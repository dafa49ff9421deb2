"""The peers' contestants in segmentation, which run in the peers' environment."""

import sys
from pathlib import Path

import torch
from image_worker import SCENE_CLASSES, Work, arguments, made_up_masks, serve
from PIL import Image
from torch_step import autocast_step
from torchvision.transforms.v2 import functional as F

sys.path.insert(0, str(Path(__file__).parents[1]))
import setr_torch


def new_model(side: int) -> torch.nn.Module:
    model = setr_torch.SETR("pup", SCENE_CLASSES, 12, 768, side)
    return model.to(memory_format=torch.channels_last)


def pixels_of(path: Path, side: int) -> torch.Tensor:
    scaled = F.to_dtype(F.resize(F.pil_to_tensor(Image.open(path)), [side]), scale=True)
    return F.normalize(scaled, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))[None]


def windows_of(paths: list[Path], side: int) -> torch.Tensor:
    windows = torch.cat([pixels_of(path, side)[..., :side] for path in paths])
    return windows.contiguous(memory_format=torch.channels_last)


def inference(dtype: torch.dtype) -> dict[str, Work]:
    model = torch.inference_mode()(new_model(512).to(dtype).eval().forward)

    def network(paths):
        windows = windows_of(paths, 512).to(dtype)
        return lambda: model(windows)

    def segment(path):
        logits = setr_torch.sliding_logits(model, pixels_of(path, 512).to(dtype), 512, 341)
        return setr_torch.resized(logits, Image.open(path).size[::-1]).max(1).indices

    return {"network": network, "files": lambda paths: lambda: [*map(segment, paths)]}


def training() -> dict[str, Work]:
    model = new_model(256).train()
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, fused=True)

    def train(paths):
        windows, masks = windows_of(paths, 256), torch.from_numpy(made_up_masks(len(paths))).long()
        return autocast_step(model, optimizer, lambda: setr_torch.loss(model(windows), masks))

    return {"train": train}


if __name__ == "__main__":
    contestant, folder, images = arguments()
    if "autocast" in contestant:
        serve(training(), images, calls_a_turn=2)
    elif contestant != "prepare":
        serve(inference(getattr(torch, contestant.split()[-1])), images, calls_a_turn=2)
