"""The layouts of a parallel corpus on disk: a file for each language, a TSV, or shards."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from keras_transformers.data.folders import children
from keras_transformers.data.lines import Faults, checked_line_count, file_lines
from keras_transformers.data.records import examples_in, first_bytes
from keras_transformers.data.tables import OtherLanguagesError, Table, open_table
from keras_transformers.errors import UserError, listing
from keras_transformers.storage import exists

FILE_NAME = re.compile(r"(?P<split>[^.].*?)\.(?P<kind>[\w-]+?)(\.txt)?(\.gz)?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class TwoFiles:
    """Line n of `path` translates to line n of `target_path`."""

    path: Path
    target_path: Path
    first_line = 1

    def pairs(self) -> Iterator[tuple[bytes, bytes]]:
        return zip(file_lines(self.path), file_lines(self.target_path), strict=True)

    def checked_count(self, faults: Faults) -> int:
        sources, targets = (checked_line_count(x, faults) for x in (self.path, self.target_path))
        if sources != targets:
            raise UserError(
                f"{self.path} has {sources} lines and {self.target_path} has {targets}. "
                "Each line of one must translate the same line of the other."
            )
        return sources


@dataclasses.dataclass(frozen=True)
class Shards:
    """Packed pairs. `keys` are the source's feature and the target's."""

    path: Path
    shards: list[Path]
    keys: tuple[str, str]
    first_line = 1

    def pairs(self) -> Iterator[tuple[bytes, bytes]]:
        for shard in self.shards:
            for _, features in examples_in(shard):
                yield first_bytes(features, self.keys[0]), first_bytes(features, self.keys[1])

    def checked_count(self, faults: Faults) -> int:
        return sum(1 for _ in self.pairs())


def find_corpora(data: Path, source: str | None, target: str | None) -> dict[str, TwoFiles | Table]:
    """The splits of a folder, or the one that a TSV file is, by name."""
    wanted = [language.lower() for language in (source, target) if language]
    if len(set(wanted)) < len(wanted):
        raise UserError(f"The source and the target are both {source!r}.")
    if data.is_file():
        return {data.name.partition(".")[0]: open_table(data, wanted)}
    files: dict[str, dict[str, Path]] = {}
    # In reverse, so that a file is preferred to the archive that it was unpacked from.
    for path in reversed(children(data)):
        if (name := FILE_NAME.fullmatch(path.name)) and exists(path) and not path.is_dir():
            files.setdefault(name["split"], {})[name["kind"].lower()] = path

    corpora: dict[str, TwoFiles | Table] = {}
    refusals = []
    for split, kinds in files.items():
        if len(wanted) == 2 and set(wanted) <= set(kinds):
            corpora[split] = TwoFiles(kinds[wanted[0]], kinds[wanted[1]])
        elif "tsv" in kinds:
            try:
                corpora[split] = open_table(kinds["tsv"], wanted)
            except OtherLanguagesError as refusal:
                refusals.append(refusal)
    if corpora:
        return corpora
    if refusals:
        raise refusals[0]
    found = sorted(path.name for kinds in files.values() for path in kinds.values())
    raise UserError(
        f"{data} has no <split>.{source or '<source>'} beside a <split>.{target or '<target>'}, "
        f"and no <split>.tsv; it has {listing(found) or 'nothing'}."
        + (" Give --source and --target." if len(wanted) < 2 else "")
    )
