"""What is wrong with a data set, gathered into one report."""

import concurrent.futures
import contextlib
import enum
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from keras_transformers.errors import UserError
from keras_transformers.quiet import log

MOST_NAMED, MOST_NAMED_IF_HARMLESS = 100, 3
ITEMS_A_JOB = 32
ADVICE = "Mend or remove them, or add --skip-bad-files to go on without the examples they affect."


class Kind(enum.Enum):
    DAMAGED = "file(s) that cannot be used"
    MISSING = "missing file(s)"
    BAD_BOX = "bad box(es) or annotation(s)"
    BAD_LINE = "line(s) that cannot be used"
    NO_AREA = "box(es) with no area inside the image, which are left out"
    NO_IMAGE = "label file(s) without an image, which are left out"


# Published data sets have these too.
HARMLESS = (Kind.NO_AREA, Kind.NO_IMAGE)


class Problems:
    """A reader notes each here, and leaves out the example that has it."""

    def __init__(self, location: Path) -> None:
        self._location = location
        # As keys, since a file may be read for several splits.
        self._found: dict[Kind, dict[str, None]] = {kind: {} for kind in Kind}

    def note(self, kind: Kind, message: object) -> None:
        self._found[kind][str(message)] = None

    @contextlib.contextmanager
    def noting(self, kind: Kind) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.note(kind, error)

    def each[Item, Result](
        self, kind: Kind, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """The results of the calls that raise no `UserError`. Threads overlap their reading."""

        def attempt(item: Item) -> Result | UserError:
            try:
                return function(item)
            except UserError as error:
                return error

        jobs = (items[at : at + ITEMS_A_JOB] for at in range(0, len(items), ITEMS_A_JOB))
        with warnings.catch_warnings(), concurrent.futures.ThreadPoolExecutor() as pool:
            # Pillow remarks on large images and odd EXIF blocks, without their names.
            warnings.filterwarnings("ignore", module="PIL")
            results = [*itertools.chain(*pool.map(lambda job: [*map(attempt, job)], jobs))]
        for error in results:
            if isinstance(error, UserError):
                self.note(kind, error)
        return [result for result in results if not isinstance(result, UserError)]

    def listing(self) -> str:
        lines = []
        for kind, messages in self._found.items():
            limit = MOST_NAMED_IF_HARMLESS if kind in HARMLESS else MOST_NAMED
            lines += [f"\n{len(messages)} {kind.value}:"] * bool(messages)
            lines += [f"\n  {message}" for message in itertools.islice(messages, limit)]
            lines += [f"\n  and {len(messages) - limit} more"] * (len(messages) > limit)
        return "".join(lines)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Adds what was noted to an error, which it may have led to."""
        try:
            yield
        except UserError as error:
            raise UserError(f"{error}{self.listing()}") from None

    @contextlib.contextmanager
    def reported(self, skip_bad: bool = False) -> Iterator[None]:
        """Afterwards, what was noted is an error; or a warning, if it is harmless or skipped."""
        with self.explaining():
            yield
        is_serious = any(self._found[kind] for kind in Kind if kind not in HARMLESS)
        if is_serious and not skip_bad:
            raise UserError(f"{self._location} has:{self.listing()}\n{ADVICE}")
        if listing := self.listing():
            outcome = "\nThe examples that they affect are left out." * is_serious
            log.warning("%s has:%s%s", self._location, listing, outcome)
        self._found |= {kind: {} for kind in HARMLESS}
