"""Writes docs/api.md: each public name's arguments, the start of its docstring, and its file."""

import inspect
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras_transformers as kt

ROOT = Path(__file__).parents[1]
INTRODUCTION = """# API reference

`tools/api_reference.py` writes this page. The docstrings describe each argument and each tensor's
shape: follow a link, or call `help`. Layers and models also take Keras's `name` and `dtype`.
"""
METHODS = (
    *("predict", "predict_each", "explain", "evaluate", "export", "benchmark", "configured"),
    *("save", "dataset", "from_keras_cv", "from_preset", "adapted", "learn", "from_file"),
    *("encode", "feature_maps", "empty_cache"),
)
# The library makes these; users do not.
RETURNED = ("Predictor", "Explanation", "Task", "UserError")


def call_of(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parameters = [x.replace(annotation=x.empty) for x in signature.parameters.values()]
    plain = inspect.Signature([x for x in parameters if x.name != "self"])
    return f"`{name}{plain}`"


def summary(thing: Any) -> str:
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def entry(name: str, thing: Any) -> Iterator[str]:
    file = thing.__module__.replace(".", "/") + ".py"
    yield f"### [{name}](../{file})\n"
    if name not in RETURNED:
        yield call_of(name, thing) + "\n"
    yield summary(thing) + "\n"
    methods = [getattr(thing, each, None) for each in METHODS]
    own = [x for x in methods if x and x.__module__.startswith(kt.__name__) and x.__doc__]
    if own and name != "Task":
        yield from (f"- {call_of(each.__name__, each)}: {summary(each)}" for each in own)
        yield ""


def reference() -> str:
    lines = []
    for module in (kt, kt.layers, kt.losses, kt.models, kt.tasks):
        lines.append(f"## {module.__name__}\n")
        for name in module.__all__:
            thing = getattr(module, name)
            if callable(thing) and getattr(thing, "__module__", "").startswith(kt.__name__):
                lines += entry(name, thing)
    options = {"width": 120, "break_on_hyphens": False, "break_long_words": False}
    wrapped = (textwrap.fill(x, **options) + "\n" * x.endswith("\n") for x in lines)
    return "\n".join([INTRODUCTION, *wrapped])


if __name__ == "__main__":
    (ROOT / "docs" / "api.md").write_text(reference(), "utf-8")
