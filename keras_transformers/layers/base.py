"""What all layers share: registration, a config read from the constructor, small helpers."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import keras
from keras import ops

from keras_transformers.versions import FORMAT_VERSIONS, check_version

type Tensor = Any
type Shape = tuple[Any, ...]

register = keras.saving.register_keras_serializable(package="keras_transformers")


class Configured(keras.layers.Layer):
    """A layer that keeps each constructor argument in an attribute of the same name."""

    def get_config(self) -> dict[str, Any]:
        config = {
            name: keras.saving.serialize_keras_object(getattr(self, name))
            for name in constructor_arguments(type(self))
            # A user's subclass may add arguments and write them into the config by itself.
            if hasattr(self, name)
        }
        return {**super().get_config(), **config, "format_version": FORMAT_VERSIONS["layer"]}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = keras.saving.deserialize_keras_object(config)
        check_version("layer", arguments.pop("format_version", 1), f"The saved {cls.__name__}")
        return cls(**arguments)


def constructor_arguments(cls: type) -> list[str]:
    """Names that `cls(...)` takes beyond Keras's own, those passed on as `**kwargs` included."""
    names: list[str] = []
    for ancestor in cls.__mro__:
        if ancestor is Configured:
            break
        if "__init__" in vars(ancestor):
            parameters = inspect.signature(vars(ancestor)["__init__"]).parameters.values()
            kinds = {parameter.name: parameter.kind for parameter in parameters}
            variadic = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
            names += [name for name, kind in kinds.items() if kind not in variadic]
            if inspect.Parameter.VAR_KEYWORD not in kinds.values():
                break
    return [name for name in dict.fromkeys(names) if name not in ("self", "name", "dtype")]


def all_layers(model: keras.layers.Layer) -> list[keras.layers.Layer]:
    # Keras has no public way to reach the layers inside a layer.
    return model._flatten_layers()


@contextlib.contextmanager
def overridden(layers: list[keras.Layer], method: str, wrapper: Callable) -> Iterator[None]:
    """While it lasts, the layers' `method` is `wrapper(layer, method, ...)`."""
    for layer in layers:
        # Past Keras's tracking of attributes.
        vars(layer)[method] = functools.partial(wrapper, layer, getattr(layer, method))
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)[method]


def check_choice(argument: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"`{argument}` must be one of {listed}; got {value!r}.")


def check_rate(argument: str, value: float) -> None:
    if not 0 <= value < 1:
        raise ValueError(f"`{argument}` must be at least 0 and below 1; got {value!r}.")


def check_built(layer: keras.layers.Layer) -> None:
    if not layer.built:
        raise ValueError(f"{layer.name} is not built yet. Call it once first.")


def all_of(*masks: Tensor | None) -> Tensor | None:
    """True where every given mask is."""
    distinct = {id(mask): mask for mask in masks if mask is not None}
    present = [ops.cast(mask, "bool") for mask in distinct.values()]
    return functools.reduce(ops.logical_and, present) if present else None


class _MaskReader(keras.layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.supports_masking = True

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        self.found = mask
        return inputs


def keras_mask(tensor: Tensor) -> Tensor | None:
    """The mask that `tensor` carries. Keras shows it to nothing but a layer's `call`."""
    reader = _MaskReader()
    reader(tensor)
    return reader.found


def given(**arguments: Any) -> dict[str, Any]:
    """The arguments that are set, so that a plugged-in layer need not accept the others."""
    return {
        name: value for name, value in arguments.items() if value is not None and value is not False
    }


def built_dense(name: str, inputs: int, outputs: int, **options: Any) -> keras.layers.Dense:
    dense = keras.layers.Dense(outputs, name=name, **options)
    dense.build((None, inputs))
    return dense


def weights_by_path(
    layer: keras.layers.Layer, without: tuple[str, ...] = ()
) -> dict[str, keras.Variable]:
    """A built layer's weights by their paths inside it, but for those that start with `without`."""
    weights = {weight.path.removeprefix(f"{layer.path}/"): weight for weight in layer.weights}
    return {path: weight for path, weight in weights.items() if not path.startswith(without)}


def weights_outside(layer: keras.layers.Layer, part: keras.layers.Layer) -> dict[str, Tensor]:
    """As `weights_by_path`, without a part that was built apart and so has paths of its own."""
    others = set(map(id, part.weights))
    return {path: w for path, w in weights_by_path(layer).items() if id(w) not in others}


def copy_weights(sources: dict[str, Tensor], targets: dict[str, keras.Variable]) -> None:
    for path in sorted(sources.keys() | targets.keys()):
        source, target = sources.get(path), targets.get(path)
        if source is None or target is None or tuple(source.shape) != tuple(target.shape):
            raise ValueError(f"The trained weights no longer fit: {path}.")
        target.assign(source)


def as_pair(size: int | tuple[int, int] | list[int]) -> tuple[int, int]:
    """One number or (height, width) -> (height, width)."""
    height, width = (size, size) if isinstance(size, int) else size
    return height, width


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Each example's rows: (batch, rows, ...) at (batch,) or (batch, n) -> (batch, [n,] ...)."""
    batch, rows, *rest = ops.shape(table)
    starts = ops.arange(batch, dtype="int32") * rows
    places = indices + (starts if len(indices.shape) == 1 else ops.expand_dims(starts, 1))
    # LiteRT's GPU gathers only by a flat list.
    found = ops.take(ops.reshape(table, (batch * rows, *rest)), ops.reshape(places, (-1,)), axis=0)
    return ops.reshape(found, (*ops.shape(indices), *rest))
