"""The peers' contestants for images, which run in the peers' environment."""

import functools
import sys
import types
from collections.abc import Callable
from pathlib import Path

import torch
import transformers as hf
from contest import DETR, SCENE_CLASSES, VIT, Work, entry, made_up_masks, made_up_objects, serve
from engines import ENGINES, Network
from PIL import Image
from torch_step import autocast_step, count_operations
from torchvision.transforms.v2 import functional as F

sys.path.insert(0, str(Path(__file__).parents[1]))
import setr_torch

ENTRY = entry()
PATHS = ENTRY.inputs["scored"]


class Tensors(torch.nn.Module):
    """A model that gives a plain tuple, as the converters want."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor, **options: object) -> tuple[torch.Tensor, ...]:
        outputs = self.model(pixels, **options)
        if isinstance(outputs, list):
            return (outputs[0],)
        return tuple(outputs[name] for name in ("logits", "pred_boxes") if name in outputs)


def opened(paths: list[str]) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in paths]


class Classifier:
    checkpoint, at_any_size = VIT, types.MappingProxyType({"interpolate_pos_encoding": True})

    @functools.cached_property
    def processor(self) -> hf.BaseImageProcessor:
        return hf.AutoImageProcessor.from_pretrained(self.checkpoint)

    def model(self, **options: object) -> torch.nn.Module:
        return hf.ViTForImageClassification.from_pretrained(self.checkpoint, **options)

    def pixels(self, paths: list[str], **options: object) -> torch.Tensor:
        return self.processor(opened(paths), return_tensors="pt", **options).pixel_values

    def results(self, network: Network, paths: list[str]) -> list:
        return network(self.pixels(paths))[0].argmax(1).tolist()

    def training_step(self, paths: list[str]) -> Callable[[], None]:
        model, pixels, labels = self.model().train(), self.pixels(paths), torch.arange(len(paths))
        optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
        return autocast_step(model, optimizer, lambda: model(pixels, labels=labels).loss, 1.0)


class Detector(Classifier):
    checkpoint, at_any_size = DETR, types.MappingProxyType({})

    def model(self, **options: object) -> torch.nn.Module:
        model = hf.AutoModelForObjectDetection.from_pretrained(self.checkpoint, **options)
        return model.to(memory_format=torch.channels_last)

    def results(self, network: Network, paths: list[str]) -> list:
        """Each image's rows of corners, score and class."""
        logits, boxes = (torch.as_tensor(x).float() for x in network(self.pixels(paths)))
        outputs = types.SimpleNamespace(logits=logits, pred_boxes=boxes)
        found = self.processor.post_process_object_detection(outputs, 0, [(480, 640)] * len(paths))
        columns = ([each[name] for name in ("boxes", "scores", "labels")] for each in found)
        return [torch.column_stack(each).tolist() for each in columns]

    def training_step(self, paths: list[str]) -> Callable[[], None]:
        model, pixels = self.model(auxiliary_loss=True).train(), self.pixels(paths, do_resize=False)
        optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)
        objects = torch.from_numpy(made_up_objects(len(paths)))
        labels = [{"class_labels": rows[:, 4].long(), "boxes": rows[:, :4]} for rows in objects]
        return autocast_step(model, optimizer, lambda: model(pixels, labels=labels).loss, 0.1)


class DeformableDetector(Detector):
    """Random weights, with offsets that scatter the points by a few cells, as trained ones do."""

    checkpoint = str(ENTRY.folder / "checkpoint")

    def __init__(self) -> None:
        if Path(self.checkpoint).exists():
            return
        model = hf.DeformableDetrForObjectDetection(hf.DeformableDetrConfig(num_labels=91))
        for name, parameter in model.named_parameters():
            if name.endswith(("sampling_offsets.weight", "attention_weights.weight")):
                torch.nn.init.normal_(parameter, std=0.05)
        model.save_pretrained(self.checkpoint)
        hf.DeformableDetrImageProcessor().save_pretrained(self.checkpoint)


class Segmenter:
    at_any_size = types.MappingProxyType({})

    def model(self, side: int = 512, dtype: torch.dtype = torch.float32) -> torch.nn.Module:
        model = setr_torch.SETR("pup", SCENE_CLASSES, 12, 768, side)
        return model.to(dtype, memory_format=torch.channels_last)

    def whole(self, path: str, side: int) -> torch.Tensor:
        scaled = F.to_dtype(F.resize(F.pil_to_tensor(*opened([path])), [side]), scale=True)
        return F.normalize(scaled, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))[None]

    def pixels(self, paths: list[str], side: int = 512) -> torch.Tensor:
        return torch.cat([self.whole(path, side)[..., :side] for path in paths])

    def results(self, network: Network, paths: list[str]) -> list:
        def model(pixels: torch.Tensor) -> list[torch.Tensor]:
            return [torch.as_tensor(network(pixels.contiguous())[0])]

        maps = (setr_torch.sliding_logits(model, self.whole(x, 512), 512, 341) for x in paths)
        return [setr_torch.resized(logits, (480, 640)).max(1).indices for logits in maps]

    def training_step(self, paths: list[str]) -> Callable[[], None]:
        model, masks = self.model(256).train(), torch.from_numpy(made_up_masks(len(paths))).long()
        windows = self.pixels(paths, 256).contiguous(memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, fused=True)
        return autocast_step(model, optimizer, lambda: setr_torch.loss(model(windows), masks))


def inference(family: Classifier | Segmenter) -> dict[str, Work]:
    works: dict[str, Work] = {}
    if engine := ENGINES.get(ENTRY.name.split()[0]):
        if ENTRY.prepares:
            calibration = [family.pixels([path]) for path in ENTRY.inputs["calibration"]]
            engine[0](Tensors(family.model()).eval(), calibration, ENTRY.export)
        network = engine[1](ENTRY.export)
    else:
        dtype = getattr(torch, ENTRY.name.split()[-1])
        model = Tensors(family.model(dtype=dtype)).eval().requires_grad_(False)

        @torch.inference_mode()
        def network(pixels: torch.Tensor, **options: object) -> tuple[torch.Tensor, ...]:
            return model(pixels.to(dtype, memory_format=torch.channels_last), **options)

        def other_size(batch: int) -> Callable[[], object]:
            pixels = F.resize(family.pixels(PATHS[:batch]), ENTRY.inputs["other size"])
            return lambda: network(pixels, **family.at_any_size)

        works["other size"] = other_size
        if ENTRY.prepares and dtype == torch.float32:
            ENTRY.write("operations", count_operations(lambda: model(family.pixels(PATHS[:1]))))
    if ENTRY.prepares:
        scored = PATHS if ENTRY.inputs["is trained"] else []
        ENTRY.write("answers", [family.results(network, [path])[0] for path in scored])
    return {
        "files": lambda batch: lambda: family.results(network, PATHS[:batch]),
        "network": lambda batch: functools.partial(network, family.pixels(PATHS[:batch])),
    } | works


FAMILIES = {
    "vit": Classifier,
    "detr": Detector,
    "deformable": DeformableDetector,
    "setr": Segmenter,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    family = FAMILIES[ENTRY.family]()
    if "step" in ENTRY.name:
        serve({"train": functools.cache(lambda batch: family.training_step(PATHS[:batch]))})
    else:
        serve(inference(family))
