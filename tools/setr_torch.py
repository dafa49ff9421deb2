"""SETR in PyTorch, as the paper describes it: the reference for parity, and the baseline for speed.

It shares no code with the library and takes none of its shortcuts. Only the modules' names follow
ours, so that `load_weights` can give both the same weights.
"""

import re

import torch
from torch import nn
from torch.nn import functional as F

TAPS = {
    "naive": {12: (2, 5, 8), 24: (9, 14, 19)},
    "pup": {12: (4, 7, 9, 11), 24: (9, 14, 19, 23)},
    "mla": {12: (2, 5, 8, 11), 24: (5, 11, 17, 23)},
}
PATCH = 16


def resized(maps, size=None, factor=None, aligned=False):
    return F.interpolate(maps, size, factor, mode="bilinear", align_corners=aligned)


def conv_norm_relu(channels, filters, size, bias):
    conv = nn.Conv2d(channels, filters, size, padding=size // 2, bias=bias)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), nn.ReLU())


def four(make):
    return nn.ModuleList(make() for _ in range(4))


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.attention_norm, self.feed_forward_norm = (nn.LayerNorm(width, 1e-6) for _ in range(2))
        self.query, self.key, self.value, self.attention_output = four(
            lambda: nn.Linear(width, width)
        )
        self.hidden, self.output = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, tokens):
        normed = self.attention_norm(tokens)
        heads = [
            linear(normed).unflatten(2, (-1, 64)).transpose(1, 2)
            for linear in (self.query, self.key, self.value)
        ]
        attended = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens + self.attention_output(attended)
        hidden = F.gelu(self.hidden(self.feed_forward_norm(tokens)), approximate="tanh")
        return tokens + self.output(hidden)


class Backbone(nn.Module):
    def __init__(self, depth, width, side):
        super().__init__()
        self.patches = nn.Conv2d(3, width, PATCH, PATCH)
        self.class_token, self.class_position = (nn.Parameter(torch.zeros(width)) for _ in range(2))
        self.table = nn.Parameter(0.02 * torch.randn(side // PATCH, side // PATCH, width))
        self.block = nn.ModuleList(Block(width) for _ in range(depth))

    def forward(self, images, keeps_class_token):
        """Each block's output, (batch, rows, columns, width)."""
        grid = self.patches(images)
        batch, _, rows, columns = grid.shape
        grid = grid + resized(self.table.permute(2, 0, 1)[None], (rows, columns))
        tokens, outputs = grid.flatten(2).transpose(1, 2), []
        if keeps_class_token:
            first = (self.class_token + self.class_position).expand(batch, 1, -1)
            tokens = torch.cat([first, tokens], 1)
        for block in self.block:
            tokens = block(tokens)
            outputs.append(tokens[:, -rows * columns :].unflatten(1, (rows, columns)))
        return outputs


class UpHead(nn.Module):
    def __init__(self, width, classes, size, factors):
        super().__init__()
        self.factors, self.norm = factors, nn.LayerNorm(width, 1e-6)
        inputs = [width] + [256] * (len(factors) - 1)
        self.stage = nn.ModuleList(conv_norm_relu(each, 256, size, True) for each in inputs)
        self.classes = nn.Conv2d(256, classes, 1)

    def forward(self, grid):
        maps = self.norm(grid).permute(0, 3, 1, 2)
        for stage, factor in zip(self.stage, self.factors, strict=True):
            maps = resized(stage(maps), factor=factor) if factor > 1 else stage(maps)
        return self.classes(maps)


class Fusion(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = four(lambda: nn.LayerNorm(width, 1e-6))
        self.narrow = four(lambda: conv_norm_relu(width, 256, 1, False))
        self.smooth = four(lambda: conv_norm_relu(256, 256, 3, False))

    def forward(self, grids):
        maps = [self.narrow[i](self.norm[i](grids[i]).permute(0, 3, 1, 2)) for i in range(4)]
        return [self.smooth[i](sum(maps[i:])) for i in range(4)]


class MLAHead(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.first = four(lambda: conv_norm_relu(256, 128, 3, False))
        self.second = four(lambda: conv_norm_relu(128, 128, 3, False))
        self.classes = nn.Conv2d(512, classes, 3, padding=1)

    def forward(self, fused):
        streams = [self.second[i](self.first[i](fused[i])) for i in range(4)]
        return self.classes(torch.cat([resized(x, factor=4, aligned=True) for x in streams], 1))


class SETR(nn.Module):
    """Images (batch, 3, height, width) -> a list of logits; in training, with the auxiliary."""

    def __init__(self, kind, classes, depth, width, side):
        super().__init__()
        self.kind, self.taps = kind, TAPS[kind][depth]
        self.backbone = Backbone(depth, width, side)
        if kind == "mla":
            self.fusion, self.head = Fusion(width), MLAHead(classes)
            self.auxiliary_head = four(lambda: nn.Conv2d(256, classes, 1, bias=False))
        else:
            main, auxiliary = (
                ((1, [1]), (1, [1])) if kind == "naive" else ((3, [2, 2, 2, 1]), (3, [4]))
            )
            self.head = UpHead(width, classes, *main)
            self.auxiliary_head = nn.ModuleList(
                UpHead(width, classes, *auxiliary) for _ in self.taps
            )

    def forward(self, images):
        grids = self.backbone(images, keeps_class_token=self.kind != "mla")
        tapped = [grids[tap] for tap in self.taps]
        if self.kind == "mla":
            tapped = self.fusion(tapped)
        outputs = [self.head(tapped if self.kind == "mla" else grids[-1])]
        if self.training:
            outputs += [head(x) for head, x in zip(self.auxiliary_head, tapped, strict=True)]
        return [resized(logits, images.shape[2:]) for logits in outputs]


def loss(outputs, masks):
    """Ignored pixels add nothing, but count in the mean."""
    main, *others = (F.cross_entropy(x, masks, ignore_index=255, reduction="none") for x in outputs)
    return main.mean() + 0.4 * sum(each.mean() for each in others)


def sliding_logits(model, images, window, stride):
    _, _, height, width = images.shape
    total, coverage = None, torch.zeros(height, width)
    for top in range(0, height - window + stride, stride):
        for left in range(0, width - window + stride, stride):
            y, x = min(top, height - window), min(left, width - window)
            logits = model(images[:, :, y : y + window, x : x + window])[0].float()
            total = torch.zeros(*logits.shape[:2], height, width) if total is None else total
            total[:, :, y : y + window, x : x + window] += logits
            coverage[y : y + window, x : x + window] += 1
    return total / coverage


RENAMES = {
    r"^setr/|encoder/|positions/|projection/|feed_forward/|attention/(?=query|key|value)": "",
    r"_residual/": "_",
    r"attention/output": "attention_output",
    r"((stage|narrow|smooth|first|second)_\d)/norm": r"\1/1",
    r"((stage|narrow|smooth|first|second)_\d)/(?=kernel|bias)": r"\1/0/",
    r"(kernel|scale|gamma)$": "weight",
    r"beta$": "bias",
    r"moving_mean": "running_mean",
    r"moving_variance": "running_var",
    r"/|_(?=\d)": ".",
}


def name_of(path):
    """The name here of one of our weights."""
    for pattern, replacement in RENAMES.items():
        path = re.sub(pattern, replacement, path)
    return path


def load_weights(model, weights):
    """`weights` are our arrays by their paths."""
    state = {}
    for path, array in weights.items():
        order = {2: (1, 0), 4: (3, 2, 0, 1)}.get(array.ndim, range(array.ndim))
        state[name_of(path)] = torch.from_numpy(array.transpose(*order).copy())
    model.load_state_dict(state)
    return model
