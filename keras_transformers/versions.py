"""The versions of the formats that users store."""

from typing import Any

from keras_transformers.errors import UserError

FORMAT_VERSIONS = {
    "layer": 1,
    "recipe": 1,
    "run folder": 1,
    "training state": 1,
    "packed data": 1,
    "export": 1,
}


def check_version(kind: str, version: Any, source: object) -> None:
    """Refuses what a later release wrote, which this one could misread."""
    if not isinstance(version, int) or version < 1:
        raise UserError(f"{source} has no valid {kind} format version; found {version!r}.")
    if version > FORMAT_VERSIONS[kind]:
        raise UserError(
            f"{source} has {kind} format {version}, and this release reads up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade keras-transformers."
        )
