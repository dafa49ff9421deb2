"""The layouts of a parallel corpus on disk: a file for each language, or a TSV."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from keras_transformers.data.lines import checked_text, file_lines
from keras_transformers.errors import UserError, listing

Pair = tuple[bytes, bytes]
FILE_NAME = re.compile(r"(?P<split>[^.].*?)\.(?P<kind>[\w-]+?)(\.txt)?(\.gz)?", re.IGNORECASE)
# How spreadsheets and pandas write a cell that holds a quotation mark.
QUOTED_CELL = re.compile(rb'"(?=.*"".*"$)((?:[^"]|"")*)"')


@dataclasses.dataclass(frozen=True)
class TwoFiles:
    """Line n of `path` translates to line n of `target_path`."""

    path: Path
    target_path: Path
    first_line = 1

    def pairs(self, start: int = 0) -> Iterator[Pair]:
        lines = zip(file_lines(self.path), file_lines(self.target_path), strict=True)
        return itertools.islice(lines, start, None)

    def checked_count(self) -> int:
        sources, targets = _checked_lines(self.path), _checked_lines(self.target_path)
        if sources != targets:
            raise UserError(
                f"{self.path} has {sources} lines and {self.target_path} has {targets}. "
                "Each line of one must translate the same line of the other."
            )
        return sources


@dataclasses.dataclass(frozen=True)
class Table:
    """Each line of `path` from `first_line` on has `width` cells, two of which are a pair."""

    path: Path
    columns: tuple[int, int] = (0, 1)
    width: int = 2
    first_line: int = 1

    def pairs(self, start: int = 0) -> Iterator[Pair]:
        lines = enumerate(file_lines(self.path), start=1)
        for number, line in itertools.islice(lines, self.first_line - 1 + start, None):
            cells = line.split(b"\t") if line.strip() else [b""] * self.width
            if len(cells) != self.width:
                raise UserError(
                    f"{self.path}:{number} has {len(cells)} tab-separated column(s), not "
                    f"{self.width}. A table of more than two needs a first line that names them."
                )
            source, target = (_unquoted(cells[column]) for column in self.columns)
            yield source, target

    def checked_count(self) -> int:
        _checked_lines(self.path)
        return sum(1 for _ in self.pairs())


def _checked_lines(path: Path) -> int:
    count = 0
    for count, line in enumerate(file_lines(path), start=1):
        checked_text(line, f"{path}:{count}")
    return count


def _unquoted(cell: bytes) -> bytes:
    quoted = QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace(b'""', b'"') if quoted else cell


def find_corpora(data: Path, source: str | None, target: str | None) -> dict[str, TwoFiles | Table]:
    """The splits of a folder, or the one that a TSV file is, by name."""
    if not data.exists():
        raise UserError(f"{data} does not exist.")
    files: dict[str, dict[str, Path]] = {}
    # In reverse, so that a file is preferred to the archive that it was unpacked from.
    for path in sorted(data.iterdir(), reverse=True) if data.is_dir() else [data]:
        if path.is_file() and (name := FILE_NAME.fullmatch(path.name)):
            files.setdefault(name["split"], {})[name["kind"].lower()] = path

    wanted = [language.lower() for language in (source, target) if language]
    corpora: dict[str, TwoFiles | Table] = {}
    for split, kinds in files.items():
        if len(wanted) == 2 and set(wanted) <= set(kinds):
            corpora[split] = TwoFiles(kinds[wanted[0]], kinds[wanted[1]])
        elif "tsv" in kinds and (table := _table(kinds["tsv"], split, wanted)):
            corpora[split] = table
    if not corpora:
        found = sorted(path.name for kinds in files.values() for path in kinds.values())
        needed = "--source and --target" if len(wanted) < 2 else "a folder with both"
        raise UserError(
            f"{data} has no <split>.{source or '<source>'} beside a <split>.{target or '<target>'}"
            f", and no <split>.tsv for them; it has {listing(found) or 'nothing'}. Give {needed}."
        )
    return corpora


def _table(path: Path, split: str, languages: list[str]) -> Table | None:
    """A first line, or else a name such as `train.de-en.tsv`, may say which column is which."""
    first = next(file_lines(path), b"").decode(errors="replace")
    header = [cell.strip().lower() for cell in first.split("\t")]
    for names in (languages, ["source", "target"], ["src", "tgt"]):
        if len(names) == 2 and set(names) <= set(header):
            columns = header.index(names[0]), header.index(names[1])
            return Table(path, columns, len(header), first_line=2)
    if len(header) > 1 and all(re.fullmatch("[a-z]{2}", cell) for cell in header):
        raise UserError(
            f"{path} has the columns {listing(header)}. Name two with --source and --target."
        )
    named = re.search(r"(?:^|[._])([a-z]{2})-([a-z]{2})(?:$|[._])", split.lower())
    if named is None or len(languages) < 2 or list(named.groups()) == languages:
        return Table(path)
    return Table(path, columns=(1, 0)) if list(named.groups()) == languages[::-1] else None
