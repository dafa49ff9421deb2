"""A PyTorch peer's training step, and the count of its arithmetic."""

from collections.abc import Callable

import torch
from contest import FLOATS
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


def autocast_step(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_of_batch: Callable[[], torch.Tensor],
    clip_norm: float | None = None,
) -> Callable[[], None]:
    device = next(model.parameters()).device.type

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, device == "cuda" or "bfloat16" in FLOATS):
            loss = loss_of_batch()
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    return step


def count_operations(call: Callable[[], object]) -> int:
    """Multiplications and additions, in matrix products and convolutions."""
    # The counter does not see into the CPU's fused attention.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops()
