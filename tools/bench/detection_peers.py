"""The peers' contestants in detection, which run in the peers' environment."""

from pathlib import Path

import torch
import transformers as hf
from image_worker import Work, arguments, detector_name, made_up_objects, serve
from PIL import Image
from torch_step import autocast_step


def prepare(folder: Path) -> None:
    """Random weights, with offsets that scatter the points by a few cells, as trained ones do."""
    torch.manual_seed(0)
    model = hf.DeformableDetrForObjectDetection(hf.DeformableDetrConfig(num_labels=91))
    for name, parameter in model.named_parameters():
        if name.endswith(("sampling_offsets.weight", "attention_weights.weight")):
            torch.nn.init.normal_(parameter, std=0.05)
    model.save_pretrained(folder / "deformable")
    hf.DeformableDetrImageProcessor().save_pretrained(folder / "deformable")


def inference(name: str, dtype: torch.dtype) -> dict[str, Work]:
    processor = hf.AutoImageProcessor.from_pretrained(name)
    model = hf.AutoModelForObjectDetection.from_pretrained(name, dtype=dtype).eval()
    model.to(memory_format=torch.channels_last)

    @torch.inference_mode()
    def detect(paths):
        images = [Image.open(path).convert("RGB") for path in paths]
        outputs = model(**processor(images, return_tensors="pt").to(dtype))
        sizes = [image.size[::-1] for image in images]
        return processor.post_process_object_detection(outputs, target_sizes=sizes)

    return {"files": lambda paths: lambda: detect(paths)}


def training(name: str) -> dict[str, Work]:
    processor = hf.AutoImageProcessor.from_pretrained(name)
    model = hf.AutoModelForObjectDetection.from_pretrained(name, auxiliary_loss=True).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6, fused=True)

    def train(paths):
        inputs = processor([*map(Image.open, paths)], do_resize=False, return_tensors="pt")
        objects = torch.from_numpy(made_up_objects(len(paths)))
        labels = [{"class_labels": rows[:, 4].long(), "boxes": rows[:, :4]} for rows in objects]
        return autocast_step(model, optimizer, lambda: model(**inputs, labels=labels).loss, 0.1)

    return {"train": train}


if __name__ == "__main__":
    contestant, folder, images = arguments()
    name = detector_name(contestant, folder)
    if contestant == "prepare":
        prepare(folder)
    elif "autocast" in contestant:
        serve(training(name), images, calls_a_turn=2)
    else:
        serve(inference(name, getattr(torch, contestant.split()[-1])), images, calls_a_turn=2)
