"""Beam search as one step from state to state: section 6.1 of "Attention Is All You Need"."""

import dataclasses
from typing import Any

import keras
from keras import ops

from keras_transformers.layers.base import Tensor, gather_rows
from keras_transformers.models.stepping import Prefixes, State, stepper

# Finite, so that sums and ties stay defined.
IMPOSSIBLE = -1e30
# So many tokens are passed over at once, if even their likeliest is unlikely.
TOKENS_A_GROUP = 64


@dataclasses.dataclass(frozen=True)
class BeamSearch:
    """Finds the translations with the highest log probability / ((5 + length) / 6)^alpha.

    Args:
        model: A `Transformer`, an `Ensemble`, or any model that is called as they are.
        beam_size: Hypotheses kept at each step. 1 is greedy search.
        length_penalty: The alpha above, at least 0. The length counts the end token.
        extra_length: A translation has at most this many tokens more than its source.
        max_length: And at most this many in all.
        start_id, end_id, pad_id: The special tokens. Padding is never predicted.

    Example:
        >>> model = Transformer.from_preset("transformer_tiny", vocabulary_size=100)
        >>> found = BeamSearch(model, beam_size=3, max_length=6)(keras.ops.array([[7, 8, 1]]))
        >>> tuple(found["target_ids"].shape), tuple(found["scores"].shape)
        ((1, 1, 6), (1, 1))
    """

    model: keras.Model
    beam_size: int = 4
    length_penalty: float = 0.6
    extra_length: int = 50
    max_length: int = 256
    start_id: int = 0
    end_id: int = 1
    pad_id: int = 0

    def __post_init__(self) -> None:
        if self.beam_size < 1 or self.length_penalty < 0:
            raise ValueError("`beam_size` must be at least 1, and `length_penalty` at least 0.")

    def __call__(self, source_ids: Tensor, n_best: int = 1) -> State:
        """Searches eagerly, on any backend: padded (batch, length) -> `results`."""
        if not 1 <= n_best <= self.beam_size:
            raise ValueError(f"`n_best` must be from 1 to {self.beam_size}; got {n_best}.")
        source_ids = ops.convert_to_tensor(source_ids, "int32")
        batch, length = source_ids.shape
        room = min(length + self.extra_length, self.max_length)
        state = self.encode(source_ids) | self.empty_state(batch, room)
        while ops.min(state["settled"]) < n_best:
            state |= self.step(state)
        return results(state, n_best)

    def encode(self, source_ids: Tensor) -> State:
        """The part of the state that no step changes."""
        return {"source_ids": source_ids, **stepper(self.model).start_decoding(source_ids)}

    def empty_state(self, batch_size: Any, room: Any) -> State:
        """The rest of it, for `room` steps. All is zero, and zeros at the ends make more room."""
        each, beams = (batch_size,), (batch_size, self.beam_size)
        return {
            "step": ops.zeros(each, "int32"),
            # How many of the best finished hypotheses no live one can still beat.
            "settled": ops.zeros(each, "int32"),
            # How many beams to leave unused, for a narrower search in a graph of fixed shapes.
            "unused_beams": ops.zeros(each, "int32"),
            "last_ids": ops.zeros(beams, "int32"),
            "live_log_probabilities": ops.zeros(beams, "float32"),
            "live_ids": ops.zeros((*beams, room), "int32"),
            "ancestors": ops.zeros((*beams, room), "int32"),
            # The finished hypotheses, best first. A length of 0 marks an empty place.
            "target_ids": ops.zeros((*beams, room), "int32"),
            "lengths": ops.zeros(beams, "int32"),
            "scores": ops.zeros(beams, "float32"),
            **stepper(self.model).empty_cache(batch_size, room * self.beam_size),
        }

    def step(self, state: State) -> State:
        """Extends every live hypothesis by a token, and returns the entries that change."""
        step = state["step"][0]
        beam = ops.reshape(ops.arange(self.beam_size, dtype="int32"), (1, -1))
        is_now = ops.equal(ops.arange(ops.shape(state["live_ids"])[2], dtype="int32"), step)
        ancestors = ops.where(is_now, ops.expand_dims(beam, -1), state["ancestors"])
        last_ids = ops.where(step > 0, state["last_ids"], self.start_id)
        logits, cache = stepper(self.model).decode_step(Prefixes(step, last_ids, ancestors), state)

        # At first all beams are the same hypothesis, which must count once.
        width = self.beam_size - ops.expand_dims(state["unused_beams"], 1)
        in_use = beam < ops.where(step > 0, width, 1)
        so_far = ops.where(in_use, state["live_log_probabilities"], IMPOSSIBLE)
        totals, parents, ids = self._candidates(logits, so_far, width)
        extended = ops.where(
            is_now, ops.expand_dims(ids, -1), gather_rows(state["live_ids"], parents)
        )

        limit = self._limits(state["source_ids"])
        ends = ops.logical_or(ops.equal(ids, self.end_id), step + 1 >= limit)
        finished = self._finish(state, extended, ops.where(ends, totals, IMPOSSIBLE), step + 1)
        live, kept = ops.top_k(ops.where(ends, IMPOSSIBLE, totals), self.beam_size)

        # Log probability only falls, and the penalty only grows: none can score above this.
        bound = live[:, :1] / self.penalty(limit)
        is_settled = ops.logical_or(finished["scores"] >= bound, live[:, :1] < IMPOSSIBLE / 2)
        return {
            "step": state["step"] + 1,
            "settled": ops.maximum(state["settled"], ops.sum(ops.cast(is_settled, "int32"), 1)),
            "last_ids": gather_rows(ids, kept),
            "live_log_probabilities": live,
            "live_ids": gather_rows(extended, kept),
            "ancestors": gather_rows(ancestors, gather_rows(parents, kept)),
            **finished,
            **cache,
        }

    def penalty(self, length: Tensor) -> Tensor:
        return ((5 + ops.cast(length, "float32")) / 6) ** self.length_penalty

    def _limits(self, source_ids: Tensor) -> Tensor:
        """The most tokens in each translation, (batch, 1). Padding has no say in it."""
        is_token = ops.cast(ops.not_equal(source_ids, self.pad_id), "int32")
        return ops.minimum(ops.sum(is_token, 1, keepdims=True) + self.extra_length, self.max_length)

    def _candidates(
        self, logits: Tensor, so_far: Tensor, width: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The best extensions' log probabilities, beams and tokens, each (batch, 2 * beams).

        Twice the beam leaves enough to go on with even if every hypothesis also ends here.
        """
        count = 2 * self.beam_size
        # Only these few need a logarithm, and only they need checking for padding.
        each = min(count + 1, logits.shape[-1])
        probabilities, ids = _likeliest(
            keras.activations.softmax(ops.cast(logits, "float32")), each
        )
        totals = ops.expand_dims(so_far, -1) + ops.log(ops.maximum(probabilities, 1e-37))
        totals = ops.where(ops.equal(ids, self.pad_id), IMPOSSIBLE, totals)
        totals, best = ops.top_k(ops.reshape(totals, (-1, self.beam_size * each)), count)
        # Greedy search has no runner-up to go on with.
        is_wanted = ops.arange(count, dtype="int32") < ops.where(width > 1, 2 * width, 1)
        ids = gather_rows(ops.reshape(ids, (-1, self.beam_size * each)), best)
        return ops.where(is_wanted, totals, IMPOSSIBLE), best // each, ids

    def _finish(self, state: State, ids: Tensor, totals: Tensor, length: Tensor) -> State:
        """The best of the hypotheses that had finished and of those that finish now."""
        exists = totals > IMPOSSIBLE / 2
        earlier = ops.where(state["lengths"] > 0, state["scores"], IMPOSSIBLE)
        now = ops.where(exists, totals / self.penalty(length), IMPOSSIBLE)
        scores, best = ops.top_k(ops.concatenate([earlier, now], axis=1), self.beam_size)
        lengths = ops.concatenate([state["lengths"], ops.where(exists, length, 0)], axis=1)
        return {
            "target_ids": gather_rows(ops.concatenate([state["target_ids"], ids], axis=1), best),
            "lengths": gather_rows(lengths, best),
            "scores": scores,
        }


def _likeliest(probabilities: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`top_k` of (batch, beams, vocabulary), which is far slower than a maximum on a CPU.

    The best `count` tokens lie in the `count` groups with the highest maxima.
    """
    beams, vocabulary = ops.shape(probabilities)[1], probabilities.shape[-1]
    groups = -(-vocabulary // TOKENS_A_GROUP)
    if groups <= 2 * count:
        return ops.top_k(probabilities, count)
    if spare := groups * TOKENS_A_GROUP - vocabulary:
        probabilities = ops.pad(probabilities, ((0, 0), (0, 0), (0, spare)), constant_values=-1)
    # In the shape that is gathered from, or LiteRT would copy it all once more.
    maxima = ops.max(ops.reshape(probabilities, (-1, TOKENS_A_GROUP)), axis=-1)
    _, best_groups = ops.top_k(ops.reshape(maxima, (-1, groups)), count)
    grouped = ops.reshape(probabilities, (-1, groups, TOKENS_A_GROUP))
    finalists = ops.reshape(gather_rows(grouped, best_groups), (-1, count * TOKENS_A_GROUP))
    values, places = ops.top_k(finalists, count)
    ranks = places // TOKENS_A_GROUP
    ids = (gather_rows(best_groups, ranks) - ranks) * TOKENS_A_GROUP + places
    return ops.reshape(values, (-1, beams, count)), ops.reshape(ids, (-1, beams, count))


def results(state: Any, n_best: int) -> State:
    """`target_ids`, (batch, n_best, room), with their `lengths` and `scores`, (batch, n_best).

    A hypothesis whose last token is not the end token was cut off by the limit.
    """
    return {name: state[name][:, :n_best] for name in ("target_ids", "lengths", "scores")}
