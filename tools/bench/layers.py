"""Our attention against Keras's own: forward and backward, 2,048 or more tokens in a batch."""

import statistics
import time

import keras_transformers as kt

LENGTHS = (64, 512, 4096)
WIDTH, HEADS, ROUNDS = 256, 8, 7


def main() -> None:
    layers = kt.layers
    import keras
    import tensorflow as tf

    def forward_and_backward(layer, tokens):
        @tf.function
        def run(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                loss = tf.reduce_sum(tf.square(layer(x, x)))
            return tape.gradient(loss, [x, *layer.trainable_weights])

        layer(tokens[:, :2], tokens[:, :2])
        run(tokens)
        return run

    print(f"\n| Attention, forward and backward | {' | '.join(f'{n} tokens' for n in LENGTHS)} |")
    print("|---" * (1 + len(LENGTHS)) + "|")
    contestants = {
        "keras.layers.MultiHeadAttention": lambda: keras.layers.MultiHeadAttention(
            HEADS, WIDTH // HEADS
        ),
        "**MultiHeadAttention**": lambda: layers.MultiHeadAttention(HEADS),
        "**RestrictedSelfAttention**, radius 16": lambda: layers.RestrictedSelfAttention(HEADS, 16),
    }
    cells = {name: [] for name in contestants}
    for length in LENGTHS:
        tokens = tf.random.normal((max(2048 // length, 1), length, WIDTH))
        runs = {name: forward_and_backward(make(), tokens) for name, make in contestants.items()}
        times = {name: [] for name in runs}
        for _ in range(ROUNDS):
            for name, run in runs.items():
                start = time.perf_counter()
                run(tokens)
                times[name].append(1000 * (time.perf_counter() - start))
        medians = [statistics.median(values) for values in times.values()]
        for name, median in zip(cells, medians, strict=True):
            cells[name].append(f"{median:.0f} ms, {medians[0] / median:.2f}x")
    for name, row in cells.items():
        print(f"| {name} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
