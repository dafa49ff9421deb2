"""What a search asks of a translation model, one token at a time.

The beams of a sentence are decoded as the queries of one sequence. So they share one copy of the
source's keys and values, and one cache, where step t writes beam b to slot t * beams + b. When
beams are reordered the cache is not: a mask shows each beam the slots of its own ancestors.
"""

import dataclasses
from typing import Any, Protocol, runtime_checkable

import keras
from keras import ops

from keras_transformers.layers import cache
from keras_transformers.layers.base import Tensor

type State = dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class Prefixes:
    """The hypotheses to extend, all of one length.

    Attributes:
        step: The position of their last token, a scalar. The start token is at 0.
        last_ids: That token, (batch, beams).
        ancestors: The beam that each was in at every step up to this one, (batch, beams, room).
            Later entries are ignored.
    """

    step: Tensor
    last_ids: Tensor
    ancestors: Tensor

    @property
    def beams(self) -> int:
        return self.last_ids.shape[1]

    @property
    def first_slot(self) -> Tensor:
        return self.step * self.beams

    def slot_offsets(self) -> Tensor:
        """Each slot's position minus `step`, (1, slots)."""
        slots = ops.arange(ops.shape(self.ancestors)[2] * self.beams, dtype="int32")
        return ops.expand_dims(slots // self.beams, 0) - self.step

    def visible_slots(self) -> Tensor:
        """Each beam's ancestors' slots, (batch, beams, slots). Causality hides the later ones."""
        batch, beams, room = ops.shape(self.ancestors)
        # In floats, since LiteRT's converter turns an equality into an op that its GPU lacks.
        ancestors = ops.expand_dims(ops.cast(self.ancestors, "float32"), -1)
        distances = ops.abs(ancestors - ops.arange(beams, dtype="float32"))
        return ops.reshape(distances, (batch, beams, room * beams)) < 0.5


@runtime_checkable
class Stepper(Protocol):
    """Every tensor in a state has the batch first, and may be padded with zeros at its ends."""

    def start_decoding(self, source_ids: Tensor) -> State:
        """(batch, length) -> what is computed once for a source."""

    def empty_cache(self, batch_size: Any, slots: Any) -> State:
        """Zeros, with the slots on axis 2 and "cache" in their names."""

    def decode_step(self, prefixes: Prefixes, state: State) -> tuple[Tensor, State]:
        """The next token's logits, (batch, beams, vocabulary), and the written cache.

        `state` holds the `source_ids`, what `start_decoding` gave, and the cache.
        """


class Uncached:
    """Steps any model of (source ids, target ids) -> logits, by running all of it each time."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model

    def start_decoding(self, source_ids: Tensor) -> State:
        # Nothing is computed once, but a .tflite's `encode` must have an output.
        return {"largest_id": ops.max(source_ids, axis=1)}

    def empty_cache(self, batch_size: Any, slots: Any) -> State:
        return {"cache_ids": ops.zeros((batch_size, 1, slots, 1), "int32")}

    def decode_step(self, prefixes: Prefixes, state: State) -> tuple[Tensor, State]:
        batch, beams, room = ops.shape(prefixes.ancestors)
        new = ops.reshape(prefixes.last_ids, (batch, 1, beams, 1))
        slot_ids = cache.write(state["cache_ids"], new, prefixes.first_slot)
        own_ids = ops.where(prefixes.visible_slots(), slot_ids[..., 0], 0)
        target_ids = ops.sum(ops.reshape(own_ids, (batch * beams, room, beams)), axis=-1)
        source_ids = ops.repeat(state["source_ids"], beams, axis=0)
        logits = self._model((source_ids, target_ids), training=False)
        last = ops.take(logits, prefixes.step, axis=1)
        return ops.reshape(last, (batch, beams, logits.shape[-1])), {"cache_ids": slot_ids}


def stepper(model: keras.Model) -> Stepper:
    return model if isinstance(model, Stepper) else Uncached(model)
