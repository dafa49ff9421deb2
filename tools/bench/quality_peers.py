"""The PyTorch baselines of `quality.py`: plain fine-tuning, as a user of transformers writes it.

    python quality_peers.py DATA_SET --minutes M [--steps N]

All are in the processor's fastest float, with AdamW, 10% warm-up and linear decay; images are
flipped. The schedule has as many steps as the model's measured pace fits into the minutes. It
prints them, and the score.
"""

import argparse
import contextlib
import dataclasses
import io
import json
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import sacrebleu
import sentencepiece
import torch
import transformers as hf
from contest import SHARED_DATA
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torch_step import autocast_step
from torchvision.transforms.v2 import functional as F

SECONDS_FOR_PACE = 15
IMAGENET_PIXELS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclasses.dataclass
class Baseline:
    """`rates` maps the start of a parameter's name to its rate; the first match counts."""

    model: nn.Module
    rates: dict[str, float]
    examples: Sequence
    batch_size: int
    loss: Callable[[list], torch.Tensor]
    score: Callable[[], float]
    clip_norm: float = 1.0
    length: Callable[[Any], int] = lambda example: 0

    def batches(self) -> Iterator[list]:
        """Shuffled, without end, and each of examples of a like length."""
        size = self.batch_size
        while True:
            order = sorted(random.sample(self.examples, len(self.examples)), key=self.length)
            starts = range(0, len(order) - size + 1, size)
            yield from (order[at : at + size] for at in random.sample(starts, len(starts)))


def pixels_of(image: Image.Image, steps: tuple = IMAGENET_PIXELS) -> torch.Tensor:
    return F.normalize(F.to_dtype(F.pil_to_tensor(image.convert("RGB")), scale=True), *steps)


def clothing(data: Path) -> Baseline:
    names = sorted(folder.name for folder in (data / "train").iterdir())
    model = hf.ViTForImageClassification.from_pretrained(
        "google/vit-base-patch16-224", num_labels=len(names), ignore_mismatched_sizes=True
    )

    def read(split: str) -> list:
        return [
            (
                pixels_of(ImageOps.exif_transpose(Image.open(path)).resize((224, 224), 2), halves),
                names.index(path.parent.name),
            )
            for path in sorted((data / split).glob("*/*"))
        ]

    def loss(batch: list) -> torch.Tensor:
        images = torch.stack([x.flip(2) if random.random() < 0.5 else x for x, _ in batch])
        return model(images, labels=torch.tensor([label for _, label in batch])).loss

    def score() -> float:
        return np.mean([int(model(x[None]).logits.argmax()) == y for x, y in read("validation")])

    halves = [0.5] * 3, [0.5] * 3
    return Baseline(model, {"": 2e-4}, read("train"), 16, loss, score)


def multi30k(data: Path) -> Baseline:
    def lines(name: str) -> list[str]:
        return (data / name).read_text("utf-8").splitlines()

    stored, pad, end = io.BytesIO(), 0, 1
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines("train.en") + lines("train.de")),
        model_writer=stored,
        **{"vocab_size": 8000, "model_type": "bpe", "character_coverage": 1.0, "minloglevel": 2},
        **{"pad_id": pad, "eos_id": end, "unk_id": 2, "bos_id": -1},
    )
    pieces = sentencepiece.SentencePieceProcessor(model_proto=stored.getvalue(), add_eos=True)
    sizes = {"layers": 3, "ffn_dim": 1024, "attention_heads": 4, "layerdrop": 0.0}
    # M2M100 is the Transformer with pre-norm, which learns faster in a short run.
    model = hf.M2M100ForConditionalGeneration(
        hf.M2M100Config(
            **{f"{side}_{key}": x for side in ("encoder", "decoder") for key, x in sizes.items()},
            **{"vocab_size": 8000, "d_model": 256, "attention_dropout": 0.0},
            **{"pad_token_id": pad, "eos_token_id": end, "decoder_start_token_id": end},
        )
    )

    def padded(rows: Sequence[list[int]]) -> torch.Tensor:
        return nn.utils.rnn.pad_sequence([*map(torch.tensor, rows)], True, pad)

    def loss(batch: list) -> torch.Tensor:
        source, target = padded([x for x, _ in batch]), padded([[end, *y] for _, y in batch])
        logits = model(source, source != pad, target[:, :-1], use_cache=False).logits
        return nn.functional.cross_entropy(
            logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=pad, label_smoothing=0.1
        )

    def score() -> float:
        sources, found = pieces.encode(lines("test_2016_flickr.en")), []
        for start in range(0, len(sources), 50):
            ids = padded(sources[start : start + 50])
            best = model.generate(ids, attention_mask=ids != pad, num_beams=4, max_length=64)
            found += pieces.decode(best.tolist())
        return sacrebleu.corpus_bleu(found, [lines("test_2016_flickr.de")]).score

    pairs = [*zip(*(pieces.encode(lines(f"train.{x}")) for x in ("en", "de")), strict=True)]
    return Baseline(model, {"": 1e-3}, pairs, 96, loss, score, length=lambda x: max(map(len, x)))


def bccd(data: Path) -> Baseline:
    names, size = ["Platelets", "RBC", "WBC"], torch.tensor([640, 480] * 2)
    model = hf.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", num_labels=3, auxiliary_loss=True, ignore_mismatched_sizes=True
    )

    def example(name: str) -> tuple:
        objects = ElementTree.parse(data / "Annotations" / f"{name}.xml").findall("object")
        edges = ("xmin", "ymin", "xmax", "ymax")
        corners = torch.tensor([[float(x.findtext(f"*/{at}")) for at in edges] for x in objects])
        labels = torch.tensor([names.index(x.findtext("name")) for x in objects])
        has_area = (corners[:, 2:] > corners[:, :2]).all(1)
        return Image.open(data / "JPEGImages" / f"{name}.jpg"), corners[has_area], labels[has_area]

    def read(split: str) -> list:
        return [*map(example, (data / "ImageSets/Main" / f"{split}.txt").read_text().split())]

    def loss(batch: list) -> torch.Tensor:
        images, targets = [], []
        for image, corners, labels in batch:
            boxes = hf.image_transforms.corners_to_center_format(corners / size)
            if random.random() < 0.5:
                image, boxes[:, 0] = ImageOps.mirror(image), 1 - boxes[:, 0]
            images.append(pixels_of(image))
            targets.append({"boxes": boxes, "class_labels": labels})
        return model(torch.stack(images), labels=targets).loss

    def rows(image: int, corners: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor) -> list:
        boxes = torch.cat([corners[:, :2], corners[:, 2:] - corners[:, :2]], 1).tolist()
        return [
            {"image_id": image, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            | {"score": float(score), "category_id": int(label)}
            for box, score, label in zip(boxes, scores, labels, strict=True)
        ]

    def score() -> float:
        true, found, examples = COCO(), [], read("val")
        annotations = []
        for at, (image, corners, labels) in enumerate(examples):
            outputs = model(pixels_of(image)[None])
            boxes = hf.image_transforms.center_to_corners_format(outputs.pred_boxes[0].float())
            found += rows(at, boxes * size, *outputs.logits[0].float().softmax(1)[:, :-1].max(1))
            annotations += rows(at, corners, labels, labels)
        true.dataset = {
            "info": {},
            "images": [{"id": at} for at in range(len(examples))],
            "categories": [{"id": at} for at in range(len(names))],
            "annotations": [row | {"id": at} for at, row in enumerate(annotations, start=1)],
        }
        true.createIndex()
        evaluation = COCOeval(true, true.loadRes(found), "bbox")
        for stage in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
            stage()
        return evaluation.stats[0]

    return Baseline(model, {"model.backbone": 1e-5, "": 1e-4}, read("train"), 2, loss, score, 0.1)


def camvid(data: Path) -> Baseline:
    classes, crop, patch, head = 11, 280, 14, []
    for channels in (384, 128, 128):
        head += [nn.Conv2d(channels, 128, 3, padding=1), nn.BatchNorm2d(128), nn.ReLU()]
        head += [nn.Upsample(scale_factor=2, mode="bilinear")]
    backbone = hf.AutoModel.from_pretrained("facebook/dinov2-small")
    model = nn.ModuleDict(
        {"backbone": backbone, "head": nn.Sequential(*head[:-1], nn.Conv2d(128, classes, 1))}
    )

    def logits(images: torch.Tensor) -> torch.Tensor:
        rows, columns = (round(side / patch) for side in images.shape[2:])
        tokens = backbone(F.resize(images, (rows * patch, columns * patch))).last_hidden_state
        grid = tokens[:, 1:].unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
        return nn.functional.interpolate(model["head"](grid), images.shape[2:], mode="bilinear")

    def read(split: str) -> list:
        return [
            (
                Image.open(path).copy(),
                Image.open(data / f"{split}annot" / f"{path.stem}.png").copy(),
            )
            for path in sorted((data / split).iterdir())
        ]

    def loss(batch: list) -> torch.Tensor:
        images, masks = [], []
        for pair in batch:
            left, top = (random.randint(0, side - crop) for side in pair[0].size)
            pair = [each.crop((left, top, left + crop, top + crop)) for each in pair]
            image, mask = map(ImageOps.mirror, pair) if random.random() < 0.5 else pair
            images.append(pixels_of(image))
            masks.append(F.pil_to_tensor(mask).long())
        found = logits(torch.stack(images))
        return nn.functional.cross_entropy(found, torch.cat(masks), ignore_index=classes)

    def score() -> float:
        counts = np.zeros((classes + 1, classes))
        for image, mask in read("val"):
            np.add.at(counts, (np.array(mask), logits(pixels_of(image)[None])[0].argmax(0)), 1)
        counts = counts[:classes]
        return np.mean(counts.diagonal() / (counts.sum(0) + counts.sum(1) - counts.diagonal()))

    return Baseline(model, {"backbone": 3e-5, "": 1e-3}, read("train"), 4, loss, score)


def trained_score(baseline: Baseline, minutes: float, steps: int | None) -> dict[str, float]:
    model, groups, batches = baseline.model.train(), {}, baseline.batches()
    for name, parameter in model.named_parameters():
        rate = next(rate for start, rate in baseline.rates.items() if name.startswith(start))
        groups.setdefault(rate, []).append(parameter)
    groups = [{"params": x, "initial_lr": rate, "lr": 0.0} for rate, x in groups.items()]
    optimizer = torch.optim.AdamW(groups, fused=True)
    step = autocast_step(model, optimizer, lambda: baseline.loss(next(batches)), baseline.clip_norm)
    if steps is None:
        # At a rate of zero, and without the first steps, which choose their kernels.
        ends = []
        while len(ends) < 5 or ends[-1] - ends[1] < SECONDS_FOR_PACE:
            step()
            ends.append(time.perf_counter())
        steps = round(60 * minutes / np.median(np.diff(ends[1:])))
        optimizer.state.clear()
        print(f"{steps} steps fit.", file=sys.stderr, flush=True)
    schedule = hf.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(steps):
        step()
        schedule.step()
    model.eval()
    with torch.inference_mode(), contextlib.redirect_stdout(sys.stderr):
        return {"steps": steps, "score": float(baseline.score())}


if __name__ == "__main__":
    baselines = {each.__name__: each for each in (clothing, multi30k, bccd, camvid)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_set", choices=baselines)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--steps", type=int, help="Those that an earlier run found to fit.")
    options = parser.parse_args()
    hf.set_seed(0)
    baseline = baselines[options.data_set](SHARED_DATA / options.data_set)
    print(json.dumps(trained_score(baseline, options.minutes, options.steps)))
