"""What a mask's values mean: the files that list classes, and which values are ignored."""

import csv
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from keras_transformers.data.mask_files import LARGEST_VALUE, Colours
from keras_transformers.errors import UserError, listing
from keras_transformers.losses.pixel_loss import IGNORED
from keras_transformers.quiet import log
from keras_transformers.storage import read_text

# Where there are several, the first counts.
CLASS_FILES = (
    *("objectinfo150.txt", "labelmap.txt", "class_dict.csv", "label_colors.txt", "_classes.csv"),
    *("classes.txt", "classes.csv", "class_names.txt", "labels.txt"),
)
VOID = re.compile(r"_*(unlabell?ed|void|ignored?)_*", re.IGNORECASE)
COLUMNS = (
    *("(class.?|label.?)?name|class|label", "(class.?|pixel.?)?(id|idx|index|value)"),
    *("r|red", "g|green", "b|blue"),
)
NUMBERS = r"\d+(?:[\s,:;]+\d+){2,3}"
# A class with its value, its colour or both. A bare "zone 2" is a name.
ROWS = [
    re.compile(rf"(?P<numbers>{NUMBERS}|\d+)[\s,:;]+(?P<name>.*[^\d\s,:;].*?)"),
    re.compile(rf"(?P<name>.*?[^\s,:;])[\s,:;]+(?P<numbers>{NUMBERS})(:.*)?"),
    re.compile(r"(?P<name>.*?\S)\s*[\t,:;]\s*(?P<numbers>\d+)"),
]


@dataclasses.dataclass(frozen=True)
class MaskClasses:
    """A data set's classes.

    Attributes:
        source: What lists them, for messages.
        names: Each class's value in the masks, and its name.
        void: The values that are ignored.
        rest: For a data set that fixes it: the value that all others count as.
        ids: What is reported for each class, if not its value.
    """

    source: str
    names: Mapping[int, str]
    colours: Colours = dataclasses.field(default_factory=dict)
    void: Collection[int] = ()
    rest: int | None = None
    ids: Sequence[int] | None = None

    def fitted(self, first_seen: Mapping[int, object], ignore: int | None) -> MaskClasses:
        """The classes that count, with every value that was seen in some mask accounted for."""
        names, void = dict(self.names), set(self.void)
        if list(names) == [0, 1] and 255 in first_seen and set(first_seen) <= {0, 255}:
            # A black and white mask of two classes.
            names = names if ignore == 255 else {0: names[0], 255: names[1]}
        if ignore is not None:
            void = {ignore} | (void - names.keys())
        if self.rest is None:
            void |= {IGNORED} - names.keys()
            unlisted = sorted(first_seen.keys() - names.keys() - void)
            if unlisted and (void & first_seen.keys() or unlisted != [max(names) + 1]):
                raise OutOfRangeError(self, unlisted, first_seen[unlisted[0]])
            if unlisted and min(names) not in first_seen:
                raise UserError(
                    f"The masks, such as {first_seen[unlisted[0]]}, hold {unlisted[0]} and never "
                    f"{min(names)}. If the classes count from {min(names) + 1}, put each one's "
                    f"number before its name in {self.source}; if not, set data.ignore."
                )
            for value in unlisted:
                log.warning("%s has no class %d, so those pixels are ignored.", self.source, value)
            void |= set(unlisted)
        names = {value: name for value, name in names.items() if value not in void}
        if not 2 <= len(names) <= IGNORED or max(self.ids or names) > 255:
            raise UserError(
                f"{self.source} gives the classes {listing(list(names.items()), 5)}. There must be "
                "2 to 255, a background included, with values of up to 255."
            )
        ids = self.ids and [id for id, x in zip(self.ids, self.names, strict=True) if x in names]
        return dataclasses.replace(self, names=names, void=void, ids=ids or list(names))


class OutOfRangeError(UserError):
    def __init__(self, classes: MaskClasses, values: list[int], mask: object) -> None:
        self.values = values
        super().__init__(
            f"{mask} holds the value {listing(values, 10)}, which is out of range: "
            f"{classes.source} has classes from {min(classes.names)} to {max(classes.names)}. "
            "To ignore one, set data.ignore."
        )


def from_values(first_seen: Mapping[int, object], location: Path) -> MaskClasses:
    """For a data set without a list: each value is a class, named by its number."""
    values = sorted(first_seen.keys() - {IGNORED})
    # Black and white, or a few greys that end in white.
    if IGNORED in first_seen and (len(values) == 1 or max(values, default=0) > 16 * len(values)):
        values.append(IGNORED)
    elif IGNORED in first_seen:
        log.warning("%s has no classes.txt; the pixels of value 255 are ignored.", location)
    if len(values) > 64 and values[-1] > 250:
        raise UserError(
            f"The masks under {location} hold {len(values)} values, up to {values[-1]}. Were they "
            "resized or drawn with smooth edges? If those are classes, list them in classes.txt."
        )
    return MaskClasses(f"{location}, which has no classes.txt,", {x: str(x) for x in values})


def read_class_file(path: Path) -> MaskClasses:
    lines = [line.strip() for line in read_text(path).splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    if path.name.lower() == "objectinfo150.txt":
        names = dict(enumerate((line.split("\t")[-1] for line in lines[1:]), start=1))
        return MaskClasses(str(path), names, void=[0])

    rows = _table_rows(lines, path) or _numbered_rows(lines) or _numbered_rows(lines[1:])
    rows = rows or [(line, []) for line in lines]
    if rows and rows[0][0] == "__ignore__":
        # labelme lists this first, for a value of -1.
        rows = rows[1:]
    values = [own[0] if len(own) in (1, 4) else place for place, (_, own) in enumerate(rows)]
    if not rows or len(set(values)) < len(values) or max(values) > LARGEST_VALUE:
        raise UserError(f"{path} must list each class once, with a value of its own.")
    names = {value: name for value, (name, _) in zip(values, rows, strict=True)}
    colours = {tuple(own[-3:]): x for x, (_, own) in zip(values, rows, strict=True) if own[2:]}
    if colours and len(colours) < len(rows):
        raise UserError(f"{path} must give each class a colour of its own.")
    void = [value for value, name in names.items() if VOID.fullmatch(name)]
    # Roboflow's "unlabeled" is the background, and so is any other beside a single class.
    if path.name.lower() == "_classes.csv" or len(names) - len(void) < 2:
        void = []
    return MaskClasses(str(path), dict(sorted(names.items())), colours, void)


def _table_rows(lines: list[str], path: Path) -> list[tuple[str, list[int]]]:
    """Each row's name and numbers, if this is CSV whose first line names the columns."""
    header, *rows = [*csv.reader(lines, skipinitialspace=True)] or [[]]
    places = [
        next((at for at, title in enumerate(header) if re.fullmatch(column, title, re.I)), None)
        for column in COLUMNS
    ]
    if (name := places[0]) is None or (len(header) == 1 and path.suffix.lower() != ".csv"):
        return []
    try:
        return [
            (row[name], [_whole(row[at]) for at in places[1:] if at is not None]) for row in rows
        ]
    except (IndexError, ValueError) as error:
        raise UserError(f"{path} has a row that does not fit its columns: {error}.") from error


def _whole(cell: str) -> int:
    """pandas writes a column with a gap as floats."""
    return int(re.sub(r"\.0*\s*$", "", cell))


def _numbered_rows(lines: list[str]) -> list[tuple[str, list[int]]]:
    """Each line's name and numbers, if all the lines have numbers in one form."""
    for form in ROWS:
        matches = [match for line in lines if (match := form.fullmatch(line))]
        if len(matches) == len(lines) > 1:
            return [(m["name"], [*map(int, re.findall(r"\d+", m["numbers"]))]) for m in matches]
    return []
