"""One training step of a peer."""

from collections.abc import Callable

import torch


def autocast_step(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_of_batch: Callable[[], torch.Tensor],
    clip_norm: float | None = None,
) -> Callable[[], None]:
    def step() -> None:
        with torch.autocast("cpu", torch.bfloat16):
            loss = loss_of_batch()
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    return step
