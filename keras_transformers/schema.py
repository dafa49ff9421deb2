"""Validated settings, with errors that name the key and suggest the right one."""

from typing import Any, Self

import pydantic

from keras_transformers.errors import UserError, suggestion


class Settings(pydantic.BaseModel):
    """Immutable settings that refuse unknown keys."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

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

    @classmethod
    def parse(cls, values: Any, source: object, section: tuple[str, ...] = ()) -> Self:
        """Validates `values`, which came from under the keys `section` in the file `source`."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            problems = [_describe(problem, section) for problem in error.errors()]
            raise UserError(f"{source}: " + "\n  ".join(problems)) from None


def _describe(problem: Any, section: tuple[str, ...]) -> str:
    where = ".".join(map(str, (*section, *problem["loc"])))
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("value_error", "missing"):
        message += f"; got {problem['input']!r}."
    return f"{where}: {message}" if where else message
