"""Our attention and blocks against Keras's and keras-hub's; and the Transformer paper's table 1.

It runs in the environment of the oldest Keras, which keras-hub needs. With a file's name as its
argument, it draws the time of each kind of layer against the length of a sequence there.
"""

import statistics
import sys
import time
from collections.abc import Callable

import keras_transformers as kt

LENGTHS = (64, 512, 4096)
PLOTTED_LENGTHS = (64, 128, 256, 512, 1024, 2048, 4096, 8192)
WIDTH, HEADS, HIDDEN, RADIUS, ROUNDS = 256, 8, 1024, 16, 7
layers = kt.layers

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402


def in_turns(calls: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    """Each one's median, in milliseconds, after a call to trace it."""
    times = {name: [] for name in calls}
    for _ in range(1 + rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(values[1:]) for name, values in times.items()}


def call_of(layer: keras.Layer, inputs: int, tokens: tf.Tensor, backward: bool) -> Callable:
    """The layer gets `tokens` as each of its `inputs`."""
    layer(*[tokens[:, :2]] * inputs)

    @tf.function
    def run(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(tf.square(layer(*[x] * inputs)))
        return tape.gradient(loss, [x, *layer.trainable_weights]) if backward else loss

    return lambda: run(tokens)


def show_tables() -> None:
    import keras_hub

    hub, head = keras_hub.layers, WIDTH // HEADS
    heats = {
        "Attention": (
            2,
            {
                "Keras": lambda: keras.layers.MultiHeadAttention(HEADS, head),
                "ours": lambda: layers.MultiHeadAttention(HEADS),
            },
        ),
        "Encoder block": (
            1,
            {
                "keras-hub": lambda: hub.TransformerEncoder(HIDDEN, HEADS),
                "ours": lambda: layers.EncoderBlock(HEADS, HIDDEN),
            },
        ),
        "Decoder block": (
            2,
            {
                "keras-hub": lambda: hub.TransformerDecoder(HIDDEN, HEADS),
                "ours": lambda: layers.DecoderBlock(HEADS, HIDDEN),
            },
        ),
    }
    print(f"\n| Ours, ms | Against | {' | '.join(f'{n} tokens' for n in LENGTHS)} |")
    print("|---" * (2 + len(LENGTHS)) + "|")
    for title, (inputs, makers) in heats.items():
        for backward in (False, True):
            cells = []
            for length in LENGTHS:
                tokens = tf.random.normal((max(2048 // length, 1), length, WIDTH))
                calls = {k: call_of(make(), inputs, tokens, backward) for k, make in makers.items()}
                peer, ours = in_turns(calls, ROUNDS if length < 4096 else 3).values()
                cells.append(f"{ours:.0f}, {peer / ours:.2f}x")
            passes = "forward and backward" if backward else "forward"
            print(f"| {title}, {passes} | {next(iter(makers))} | {' | '.join(cells)} |", flush=True)


def draw_complexity(path: str) -> None:
    from matplotlib.figure import Figure

    kinds = {
        "Self-attention, O(n² d)": layers.MultiHeadAttention(HEADS),
        f"Restricted to {RADIUS} each way, O(r n d)": layers.RestrictedSelfAttention(HEADS, RADIUS),
        "Recurrent (LSTM), O(n d²)": keras.layers.LSTM(WIDTH, return_sequences=True),
        "Convolutional (k = 3), O(k n d²)": keras.layers.Conv1D(WIDTH, 3, padding="same"),
    }
    rows = []
    for length in PLOTTED_LENGTHS:
        tokens = tf.random.normal((1, length, WIDTH))
        rows.append(in_turns({k: call_of(x, 1, tokens, False) for k, x in kinds.items()}, 5))
    figure = Figure((6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    for kind in kinds:
        axes.loglog(PLOTTED_LENGTHS, [row[kind] for row in rows], "o-", label=kind)
    axes.set_xticks(PLOTTED_LENGTHS, map(str, PLOTTED_LENGTHS))
    axes.set_xticks([], minor=True)
    axes.set(xlabel="Length of the sequence, n", ylabel=f"Milliseconds, forward, at d = {WIDTH}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    show_tables()
    if len(sys.argv) > 1:
        draw_complexity(sys.argv[1])
