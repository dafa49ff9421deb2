"""A recipe: the YAML file that describes one experiment. docs/recipes.md lists the keys."""

import math
import re
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from keras_transformers.errors import UserError, suggestion
from keras_transformers.schema import Settings
from keras_transformers.storage import read_text, user_path
from keras_transformers.strict_yaml import parse_yaml
from keras_transformers.tasks import TASKS
from keras_transformers.versions import FORMAT_VERSIONS, check_version


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None
    return pattern


PathPattern = Annotated[str, AfterValidator(_compiles)]
Fraction = Annotated[float, Field(ge=0, lt=1)]

# These change how a step is computed, and not what it is. A run may resume with others.
FREE_KEYS = {"accumulation", "recompute", "xla", "checkpoint_minutes"}


class ModelSettings(Settings):
    checkpoint: str | None = None
    preset: str | None = None
    backbone: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.checkpoint and self.preset:
            raise ValueError("give a checkpoint or a preset, and set the other to null.")
        if self.checkpoint and self.backbone:
            raise ValueError("a checkpoint brings its own backbone; set that to null.")
        return self


class TrainingSettings(Settings):
    batch_size: PositiveInt = 32
    epochs: PositiveFloat = 10
    min_steps: PositiveInt = 1
    steps: PositiveInt | None = None
    validations: PositiveInt = 10
    validation_share: float = Field(default=0.1, gt=0, lt=1)
    average_checkpoints: PositiveInt = 1
    average_share: Fraction = 0.1
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    accumulation: PositiveInt = 1
    recompute: bool = False
    checkpoint_minutes: NonNegativeFloat | None = None
    xla: bool = False
    seed: int = Field(default=0, ge=0, lt=2**30)

    def total_steps(self, steps_per_epoch: float) -> int:
        return self.steps or max(self.min_steps, math.ceil(self.epochs * steps_per_epoch))


class RateGroup(Settings):
    match: PathPattern
    rate_scale: NonNegativeFloat


class OptimizerSettings(Settings):
    name: Literal["adamw", "muon", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    min_learning_rate: NonNegativeFloat = 0.0
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    epsilon: PositiveFloat = 1e-8
    momentum: Fraction = 0.9
    weight_decay: NonNegativeFloat = 0.0
    weight_decay_on: PathPattern = "kernel$"
    clip_norm: PositiveFloat | None = None
    layer_decay: float = Field(default=1.0, gt=0, le=1)
    groups: tuple[RateGroup, ...] = ()


class ScheduleSettings(Settings):
    decay: Literal["cosine", "linear", "poly", "constant", "inverse_sqrt", "step"] = "cosine"
    step_share: Fraction = 0.8
    warmup_share: Fraction = 0.1
    warmup_steps: NonNegativeInt | None = None
    head_steps: NonNegativeInt = 0


class Recipe(Settings):
    format_version: int = FORMAT_VERSIONS["recipe"]
    task: str
    model: ModelSettings = ModelSettings()
    data: Any = None
    """An instance of the task's `settings_type`."""
    training: TrainingSettings = TrainingSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: ScheduleSettings = ScheduleSettings()

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)

    def changes_to(self, other: Self) -> list[str]:
        """What makes `other` another experiment, in words."""
        fixed = {"format_version": True, "training": FREE_KEYS}
        old, new = (_by_dotted_key(x.model_dump(mode="json", exclude=fixed)) for x in (self, other))  # type: ignore[arg-type]
        keys = [key for key in old | new if old.get(key) != new.get(key)]
        return [f"{key} was {old.get(key)}, not {new.get(key)}" for key in keys]


def _by_dotted_key(values: Any, prefix: str = "") -> dict[str, Any]:
    if not isinstance(values, dict):
        return {prefix[:-1]: values}
    parts = (_by_dotted_key(value, f"{prefix}{key}.") for key, value in values.items())
    return {key: value for part in parts for key, value in part.items()}


def shipped_recipes() -> dict[str, Path]:
    """Each recipe's name, such as `classification/vit_finetune`, and its file."""
    root = Path(str(resources.files("keras_transformers.pipelines")))
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(root.glob("*/*.yaml"))}


def load_recipe(recipe: str | Path, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """`recipe` is a file or a shipped recipe's name; `overrides` maps dotted keys to values."""
    path = user_path(recipe) if user_path(recipe).is_file() else _shipped(str(recipe))
    values = parse_yaml(read_text(path), recipe)
    if not isinstance(values, dict):
        raise UserError(f"{recipe} must hold keys and values, such as `task: classification`.")
    for key, value in (overrides or {}).items():
        _override(values, key, value)
    check_version("recipe", values.get("format_version", 1), recipe)
    return parse_recipe(values, recipe)


def parse_recipe(values: Any, source: object) -> Recipe:
    parsed = Recipe.parse(values, source)
    if parsed.task not in TASKS:
        raise UserError(f"{source}: no task {parsed.task!r}. {suggestion(parsed.task, TASKS)}")
    data = TASKS[parsed.task].settings_type.parse(parsed.data or {}, source, ("data",))
    return parsed.model_copy(update={"data": data})


def _shipped(name: str) -> Path:
    shipped = shipped_recipes()
    if (key := name.removesuffix(".yaml")) not in shipped:
        raise UserError(f"{name} is neither a file nor a recipe. {suggestion(key, shipped)}")
    return shipped[key]


def _override(values: dict[str, Any], dotted_key: str, value: Any) -> None:
    *sections, key = dotted_key.split(".")
    for section in sections:
        values[section] = values.get(section) or {}
        values = values[section]
        if not isinstance(values, dict):
            raise UserError(f"Cannot set {dotted_key}: {section} is a value, not a section.")
    values[key] = value
