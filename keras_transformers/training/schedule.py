"""How far a run has got, by steps or by the clock, and the learning rate at that point."""

import dataclasses
import math
import time
from collections.abc import Callable

from keras_transformers.quiet import log
from keras_transformers.training.recipe import ScheduleSettings

# Of a run's steps.
MOST_FOR_HEAD = 0.2
# A few steps at the peak rate, with no warm-up, undo more than they teach.
EASING_STEPS = 20
DECAYS: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "poly": lambda done: (1 - done) ** 0.9,
    "constant": lambda done: 1.0,
}


@dataclasses.dataclass
class Position:
    """`progress` runs from 0 to 1. `seconds` are those spent training, over all attempts.

    In a timed run, the warm-up begins at the progress `curve_start`.
    """

    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0
    first_step_seconds: float = 0.0
    curve_start: float = 0.0


class Schedule:
    """A run of `total_steps`; or, with `minutes`, the same curve stretched over that time.

    The curve begins after the steps that train the head alone, if the model `has_head`.
    """

    def __init__(
        self,
        settings: ScheduleSettings,
        total_steps: int,
        minutes: float | None = None,
        clock: Callable[[], float] = time.monotonic,
        has_head: bool = False,
    ) -> None:
        self.total_steps = total_steps
        self.head_steps, self._curve_steps = has_head * settings.head_steps, total_steps
        if minutes is None:
            self.head_steps = min(self.head_steps, int(MOST_FOR_HEAD * total_steps))
            self._curve_steps -= self.head_steps
        self.minutes = minutes
        self.position = Position()
        self._decay, self._step_share = settings.decay, settings.step_share
        self._warmup = settings.warmup_share
        if settings.warmup_steps is not None and settings.warmup_steps < self._curve_steps:
            self._warmup = settings.warmup_steps / self._curve_steps
        elif settings.warmup_steps is not None:
            log.warning("schedule.warmup_steps would outlast the run, so warmup_share is used.")
        self._clock = clock
        self.start()

    def start(self) -> None:
        self._started = self._clock() - self.position.seconds

    @property
    def seconds(self) -> float:
        return self._clock() - self._started

    @property
    def is_for_head(self) -> bool:
        """Whether the next step trains the head alone."""
        return self.position.step < self.head_steps

    def advance(self, agree: Callable[[float], float] = lambda progress: progress) -> None:
        """Counts one finished step. `agree` turns this worker's progress into everyone's."""
        at = self.position
        at.step, at.seconds = at.step + 1, self.seconds
        if at.step == (1 if self.minutes else self.head_steps + 1):
            at.first_step_seconds = at.seconds
        at.progress = agree(self._own_progress())
        if at.step <= self.head_steps + 1:
            at.curve_start = at.progress

    def _own_progress(self) -> float:
        at = self.position
        if self.minutes is None:
            return at.step / self.total_steps
        # The first step compiles the graph. It spends the budget, but not the warm-up.
        spent, available = (x - at.first_step_seconds for x in (at.seconds, 60 * self.minutes))
        return min(spent / available, 1.0) if available > 0 else 1.0

    @property
    def seconds_left(self) -> float | None:
        if self.minutes is not None:
            return max(60 * self.minutes - self.seconds, 0.0)
        # The head's steps are faster, and say nothing of the others' pace.
        if (step := self.position.step - self.head_steps) < 2:
            return None
        pace = (self.seconds - self.position.first_step_seconds) / (step - 1)
        return pace * (self._curve_steps - step)

    def rate_factor(self) -> float:
        """The share of the peak learning rate for the next step."""
        position = self.position
        if self.is_for_head:
            return 1 - position.step / self.head_steps
        step = position.step - self.head_steps
        # The head may leave a timed run so few steps that its warm-up has passed after one.
        easing = min((step + 1) / EASING_STEPS, 1) if self.minutes and self.head_steps else 1
        return easing * self._on_curve(step)

    def _on_curve(self, step: int) -> float:
        position = self.position
        progress = (position.progress - position.curve_start) / (1 - position.curve_start)
        if self._decay == "inverse_sqrt":
            # Equation 3 of "Attention Is All You Need", whose steps count from 1.
            at = progress if self.minutes else (step + 1) / self._curve_steps
            warmup = max(self._warmup, 1 / self._curve_steps)
            return at / warmup if at < warmup else math.sqrt(warmup / at)
        # The middle of the step, so that neither the first nor the last has a rate of zero.
        at = progress if self.minutes else (step + 0.5) / self._curve_steps
        if at < self._warmup:
            return at / self._warmup
        if self._decay == "step":
            return 1.0 if at < self._step_share else 0.1
        return DECAYS[self._decay]((at - self._warmup) / (1 - self._warmup))
