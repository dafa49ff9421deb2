"""A parallel corpus in one TSV file, and working out which of its columns is which."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from keras_transformers.data.lines import Faults, checked_line_count, file_lines
from keras_transformers.errors import UserError, listing

# How spreadsheets and pandas write a cell that holds a quotation mark.
QUOTED_CELL = re.compile(rb'"(?=.*"".*"$)((?:[^"]|"")*)"')
LANGUAGE_CODE = re.compile(r"[a-z]{2,3}([-_][A-Za-z]{2,4})?|[A-Z]{2}")
# What a first line may call a language that is given by its two-letter code.
OTHER_NAMES = {
    "ar": "ara arabic",
    "de": "deu ger german deutsch",
    "en": "eng english",
    "es": "spa spanish español",
    "fr": "fra fre french français",
    "hi": "hin hindi",
    "it": "ita italian",
    "ja": "jpn japanese",
    "ko": "kor korean",
    "nl": "nld dutch",
    "pl": "pol polish",
    "pt": "por portuguese",
    "ru": "rus russian",
    "tr": "tur turkish",
    "zh": "zho cmn chinese",
}
CODES = {name: code for code, names in OTHER_NAMES.items() for name in (code, *names.split())}


class OtherLanguagesError(UserError):
    """A folder may hold such a table beside the ones that are wanted."""


@dataclasses.dataclass(frozen=True)
class Table:
    """Each line of `path` from `first_line` on has `width` cells, two of which are a pair."""

    path: Path
    columns: tuple[int, int] = (0, 1)
    width: int = 2
    first_line: int = 1

    def _rows(self) -> Iterator[list[bytes]]:
        lines = itertools.islice(file_lines(self.path), self.first_line - 1, None)
        return (line.split(b"\t") if line.strip() else [b""] * self.width for line in lines)

    def pairs(self) -> Iterator[tuple[bytes, bytes]]:
        for cells in self._rows():
            source, target = (cells[at] if at < len(cells) else b"" for at in self.columns)
            yield _unquoted(source), _unquoted(target)

    def checked_count(self, faults: Faults) -> int:
        count = checked_line_count(self.path, faults, self.first_line)
        for row, cells in enumerate(self._rows()):
            if len(cells) != self.width:
                faults[row] = (
                    f"{self.path}:{row + self.first_line} has {len(cells)} tab-separated "
                    f"column(s), not {self.width}. A table of more than two needs a first line "
                    "that names them."
                )
        return count


def _unquoted(cell: bytes) -> bytes:
    quoted = QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace(b'""', b'"') if quoted else cell


def open_table(path: Path, languages: list[str]) -> Table:
    """A first line, or else a name such as `train.de-en.tsv`, may say which column is which."""
    first = next(file_lines(path), b"").decode(errors="replace")
    header = [cell.strip(' "') for cell in first.split("\t")]
    for names in (languages, ["source", "target"], ["src", "tgt"]):
        if columns := _places(names, header):
            return Table(path, columns, len(header), first_line=2)
    is_named = [_language(cell) in CODES for cell in header]
    are_codes = all(LANGUAGE_CODE.fullmatch(cell) for cell in header) and any(is_named)
    if len(set(header)) > 1 and (are_codes or all(is_named)):
        raise OtherLanguagesError(
            f"{path} has the columns {listing(header)}; {_wanted(languages)}."
        )
    return Table(path, columns_by_name(path, languages))


def columns_by_name(path: Path, languages: list[str]) -> tuple[int, int]:
    # A region, as in `pt-BR`, is no word of its own.
    words = re.split(r"[-_.]", re.sub(r"(?<=[a-z]{2})[-_][A-Z]{2}(?=[-_.])", "", path.name))
    if columns := _places(languages, words):
        return (0, 1) if columns[0] < columns[1] else (1, 0)
    named = [word for word in words if word in CODES]
    if len(languages) == len(named) == 2:
        raise OtherLanguagesError(f"{path} is named for {listing(named)}; {_wanted(languages)}.")
    return 0, 1


def _wanted(languages: list[str]) -> str:
    return (
        f"wanted are {listing(languages)}" if len(languages) == 2 else "give --source and --target"
    )


def _language(name: str) -> str:
    """`de-DE`, `deu` and `German` are all `de`."""
    first = re.sub(r"[-_][a-z]{2,4}$", "", name.lower())
    return CODES.get(first, first)


def _places(wanted: list[str], names: list[str]) -> tuple[int, int] | None:
    """Where two languages stand among `names`: by their very codes, or else by what they mean."""
    for form in (str.lower, _language):
        keys, among = [*map(form, wanted)], [*map(form, names)]
        if len(set(keys)) == 2 and all(among.count(key) == 1 for key in keys):
            return among.index(keys[0]), among.index(keys[1])
    return None
