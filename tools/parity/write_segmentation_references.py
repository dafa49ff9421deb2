"""Runs the PyTorch SETR on the weights and inputs in a folder. Needs the peers' environment."""

import sys
from pathlib import Path

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
import setr_torch


def references(folder: Path, kind: str, depth: int, width: int) -> dict[str, torch.Tensor]:
    weights, given = dict(np.load(folder / "weights.npz")), np.load(folder / "inputs.npz")
    model = setr_torch.load_weights(setr_torch.SETR(kind, 5, depth, width, 64), weights).eval()
    square, wide, scene = (
        torch.from_numpy(given[name]).permute(0, 3, 1, 2) for name in ("square", "wide", "scene")
    )
    with torch.no_grad():
        found = {"square": model(square)[0], "wide": model(wide)[0]}
        found["scene"] = setr_torch.sliding_logits(model, scene, window=64, stride=42)

    outputs = model.train()(square)
    found |= {f"training_{place}": logits for place, logits in enumerate(outputs)}
    found = {name: logits.permute(0, 2, 3, 1) for name, logits in found.items()}
    found["loss"] = setr_torch.loss(outputs, torch.from_numpy(given["masks"]).long())
    found["loss"].backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    for path in weights:
        if (gradient := gradients.get(setr_torch.name_of(path))) is not None:
            order = {2: (1, 0), 4: (2, 3, 1, 0)}.get(gradient.ndim, range(gradient.ndim))
            found[path] = gradient.permute(*order)
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    found = references(folder, sys.argv[2], *map(int, sys.argv[3:]))
    np.savez(folder / "references.npz", **{name: x.detach().numpy() for name, x in found.items()})
