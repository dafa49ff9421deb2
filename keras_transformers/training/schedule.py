"""How far a run has got, by steps or by the clock, and the learning rate at that point."""

import math
import time
from collections.abc import Callable

from keras_transformers.quiet import log
from keras_transformers.training.recipe import ScheduleSettings

DECAYS: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "poly": lambda done: (1 - done) ** 0.9,
    "constant": lambda done: 1.0,
}


class Schedule:
    """A run of `total_steps`; or, with `minutes`, the same curve stretched over that time."""

    def __init__(
        self,
        settings: ScheduleSettings,
        total_steps: int,
        minutes: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.total_steps = total_steps
        self.minutes = minutes
        self.step = 0
        self.progress = 0.0
        self._decay, self._step_share = settings.decay, settings.step_share
        self._warmup = settings.warmup_share
        if settings.warmup_steps is not None and settings.warmup_steps < total_steps:
            self._warmup = settings.warmup_steps / total_steps
        elif settings.warmup_steps is not None:
            log.warning("schedule.warmup_steps would outlast the run, so warmup_share is used.")
        self._clock = clock
        self._started = self._first_step_ended = clock()

    def start(self) -> None:
        self._started = self._clock()

    @property
    def seconds(self) -> float:
        return self._clock() - self._started

    def advance(self) -> None:
        """Counts one finished step."""
        self.step += 1
        if self.step == 1:
            self._first_step_ended = self._clock()
        if self.minutes is None:
            self.progress = self.step / self.total_steps
            return
        # The first step compiles the graph. It spends the budget, but not the warm-up.
        spent = self._clock() - self._first_step_ended
        available = self._started + 60 * self.minutes - self._first_step_ended
        self.progress = min(spent / available, 1.0) if available > 0 else 1.0

    @property
    def seconds_left(self) -> float | None:
        if self.minutes is not None:
            return max(60 * self.minutes - self.seconds, 0.0)
        if self.step < 2:
            return None
        pace = (self._clock() - self._first_step_ended) / (self.step - 1)
        return pace * (self.total_steps - self.step)

    def rate_factor(self) -> float:
        """The share of the peak learning rate for the next step."""
        if self._decay == "inverse_sqrt":
            # Equation 3 of "Attention Is All You Need", whose steps count from 1.
            at = self.progress if self.minutes else (self.step + 1) / self.total_steps
            warmup = max(self._warmup, 1 / self.total_steps)
            return at / warmup if at < warmup else math.sqrt(warmup / at)
        # The middle of the step, so that neither the first nor the last has a rate of zero.
        at = self.progress if self.minutes else (self.step + 0.5) / self.total_steps
        if at < self._warmup:
            return at / self._warmup
        if self._decay == "step":
            return 1.0 if at < self._step_share else 0.1
        return DECAYS[self._decay]((at - self._warmup) / (1 - self._warmup))
