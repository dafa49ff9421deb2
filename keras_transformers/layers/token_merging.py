"""Token merging, of "Token Merging: Your ViT But Faster": similar tokens become one."""

import contextlib
import contextvars
from collections.abc import Iterator

from keras import ops

from keras_transformers.layers.base import Tensor, gather_rows

# Merging before every block, as the paper does, costs a CPU more than it saves.
ROUNDS = 3
_SHARE = contextvars.ContextVar("share", default=0.0)
share_to_merge = _SHARE.get


@contextlib.contextmanager
def tokens_merged(share: float) -> Iterator[None]:
    """While it lasts, a `ViT` that is not training merges this share of its tokens away."""
    with _SHARE.set(share):
        yield


class Merger:
    """Follows `tokens`, (batch, length, width), through `depth` blocks. The first never merges."""

    def __init__(self, tokens: Tensor, share: float, depth: int) -> None:
        batch, length, _ = ops.shape(tokens)
        self._blocks = {depth * (at + 1) // (ROUNDS + 1) for at in range(ROUNDS)}
        # Of the tokens, in each round: half at most. A whole number, as a length may be a tensor.
        self._thousandths = min(round(1000 * (1 - (1 - share) ** (1 / len(self._blocks)))), 500)
        self._sizes = ops.ones((batch, length, 1), "float32")
        self._owners = ops.tile(ops.expand_dims(ops.arange(length, dtype="int32"), 0), (batch, 1))
        self.attention_bias: Tensor | None = None
        """Makes a token count in attention for as many as it stands for."""

    def is_due(self, block: int) -> bool:
        return block in self._blocks

    def merge(self, tokens: Tensor, features: Tensor) -> Tensor:
        """The odd tokens that are most like an even one, by their `features`, join it."""
        length = ops.shape(tokens)[1]
        odd, even, count = length // 2, length - length // 2, length * self._thousandths // 1000
        if isinstance(count, int) and (not count or even < 2):
            return tokens
        features = ops.cast(features, "float32")
        units = features * ops.rsqrt(ops.sum(features * features, -1, keepdims=True) + 1e-12)
        likeness = ops.matmul(units[:, 1::2], ops.swapaxes(units[:, 2::2], 1, 2))
        # Not `argmax`, whose Keras form has ops that LiteRT lacks.
        best, partners = (ops.squeeze(each, 2) for each in ops.top_k(likeness, 1))
        partners, order = partners + 1, ops.top_k(best, odd)[1]

        sums = ops.concatenate([ops.cast(tokens, "float32") * self._sizes, self._sizes], axis=-1)
        ranked = gather_rows(sums[:, 1::2], order)
        joins = ops.expand_dims(gather_rows(partners, order[:, :count]), 1)
        joins = ops.cast(
            ops.equal(joins, ops.reshape(ops.arange(even, dtype="int32"), (1, -1, 1))), "float32"
        )
        sums = ops.concatenate(
            [sums[:, ::2] + ops.matmul(joins, ranked[:, :count]), ranked[:, count:]], 1
        )
        self._sizes = sums[..., -1:]
        self.attention_bias = ops.swapaxes(ops.log(self._sizes), 1, 2)

        ranks = ops.top_k(-ops.cast(order, "float32"), odd)[1]
        places = ops.where(ranks < count, partners, ranks + (even - count))
        halves = self._owners // 2
        moved = gather_rows(places, ops.minimum(halves, odd - 1))
        self._owners = ops.where(ops.equal(self._owners, 2 * halves), halves, moved)
        return ops.cast(sums[..., :-1] / self._sizes, tokens.dtype)

    def spread(self, tokens: Tensor) -> Tensor:
        """Merged tokens -> one for each that there was at first, in the first order."""
        return tokens if self.attention_bias is None else gather_rows(tokens, self._owners)
