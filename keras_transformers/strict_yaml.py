"""YAML as people write it, with no tags that could run code."""

import functools
import re
from typing import Any

import yaml

from keras_transformers.errors import UserError
from keras_transformers.limits import MOST_YAML_VALUES


class _Loader(yaml.SafeLoader):
    """Refuses a key that stands twice, where YAML would silently keep the second."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value} is set twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-4, without a decimal point, as text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: str, source: object, as_text: bool = False) -> Any:
    """With `as_text`, every value stays a string: a class called `no` or `007` keeps its name."""
    try:
        if _values(yaml.compose(text, yaml.BaseLoader)) <= MOST_YAML_VALUES:
            return yaml.load(text, yaml.BaseLoader if as_text else _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UserError(f"{source} is not valid YAML: {error}") from None
    raise UserError(f"{source} expands to more than {MOST_YAML_VALUES:,} values.")


def _values(document: yaml.Node | None) -> int:
    """With aliases written out, which a few lines can make billions of."""

    @functools.cache
    def count(node: Any) -> int:
        parts = node if isinstance(node, tuple) else node.value
        return 1 if isinstance(parts, str) else sum(map(count, parts))

    return count(document) if document else 0
