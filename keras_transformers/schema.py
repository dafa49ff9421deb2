"""Validated settings, with errors that name the key and suggest the right one."""

from typing import Any, Self

import pydantic

from keras_transformers.errors import UserError, suggestion

MOST_PROBLEMS = 10


class Record(pydantic.BaseModel):
    """Part of a file that another program wrote. Keys that we have no use for are ignored."""

    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Any, source: object, section: tuple[str, ...] = ()) -> Self:
        """Validates `values`, which came from under the keys `section` in the file `source`."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            problems = [_describe(problem, section) for problem in error.errors()[:MOST_PROBLEMS]]
            raise UserError(f"{source}: " + "\n  ".join(problems)) from None


class Settings(Record):
    """Immutable settings that refuse unknown keys."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=False
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            unknown = [
                f"unknown key {key!r}. {suggestion(str(key), cls.model_fields)}"
                for key in values
                if key not in cls.model_fields
            ]
            if unknown:
                raise ValueError(" Also: ".join(unknown))
        return values


def _describe(problem: Any, section: tuple[str, ...]) -> str:
    where = ".".join(map(str, (*section, *problem["loc"])))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("value_error", "missing"):
        message += f"; got {problem['input']!r}."
    return f"{where}: {message}" if where else message
