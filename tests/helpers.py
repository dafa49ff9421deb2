import io
import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
from PIL import Image

from keras_transformers.models import SETR, ResNet, Transformer, ViT

REPOSITORY = Path(__file__).parents[1]
SHARED_DATA = REPOSITORY.parent / "shared" / "data"
COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}
TINY = {"patch_size": 4, "depth": 2, "width": 16, "num_heads": 2, "hidden_dim": 32}
TINY_RECIPE = """
task: classification
model:
  preset: vit_micro4
  options: {depth: 1, width: 16, num_heads: 2, hidden_dim: 32}
data:
  image_size: [16, 16]
training: {batch_size: 6, steps: 30, validations: 2, precision: float32}
optimizer: {learning_rate: 1e-2}
"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def numpy(tensor):
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor, "float32"))


def assert_close(found, expected, atol=1e-5):
    np.testing.assert_allclose(numpy(found), numpy(expected), atol=atol, rtol=0, equal_nan=False)


def randomize(layer, scale=0.2):
    """Zero biases and a zero head would hide mistakes."""
    for seed, weight in enumerate(layer.weights):
        weight.assign(weight + scale * normal(*weight.shape, seed=seed))
    return layer


def tiny_vit(**options):
    return randomize(ViT(**{**TINY, "num_classes": 3, "image_size": (16, 16), **options}))


def encode(pixels, format="PNG", **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, format, **options)
    return file.getvalue()


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def write_colours(folder, per_class, seed=0, colours=COLOURS):
    random = np.random.default_rng(seed)
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for index in range(per_class):
            pixels = colour + random.integers(-40, 40, (*random.integers(18, 40, 2), 3))
            Image.fromarray(pixels.astype("uint8")).save(folder / name / f"{index}.jpg")
    return folder


def run_python(*arguments, cwd=REPOSITORY, **environment):
    """A fresh process, without the log level that this one has set."""
    inherited = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=inherited | environment,
    )


def run_example(model, given, cwd=REPOSITORY):
    """tools/examples/run_tflite.py, in a process that can import neither TensorFlow nor Keras."""
    blocked = "sys.modules |= dict.fromkeys(['tensorflow', 'keras', 'keras_transformers'])"
    program = f"import runpy, sys; {blocked}; runpy.run_path(sys.argv.pop(1), None, '__main__')"
    process = run_python(
        "-c", program, REPOSITORY / "tools/examples/run_tflite.py", model, given, cwd=cwd
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def gradients(layer, call, inputs):
    """The gradients of sum(call(*inputs)^2) for the inputs and the weights, on either backend."""
    variables = layer.trainable_variables

    def total(*tensors):
        return keras.ops.sum(keras.ops.square(keras.ops.cast(call(*tensors), "float32")))

    if keras.backend.backend() == "jax":
        import jax

        def pure(tensors, values):
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return total(*tensors)

        return jax.tree.leaves(jax.grad(pure, (0, 1))(inputs, [v.value for v in variables]))

    import tensorflow as tf

    tensors = [tf.constant(x) for x in inputs]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        result = total(*tensors)
    return [tf.convert_to_tensor(g) for g in tape.gradient(result, tensors + variables)]


NUMBERS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf"}
TRANSLATION_RECIPE = """
task: translation
model:
  preset: transformer_tiny
  options: {depth: 1, width: 48, num_heads: 4, hidden_dim: 64, dropout: 0.0, max_length: 40}
data: {vocabulary_size: 330}
training: {batch_size: 512, steps: 400, validations: 1, average_checkpoints: 3, precision: float32}
optimizer: {learning_rate: 6e-3, betas: [0.9, 0.98]}
"""


def tiny_transformer(**options):
    sizes = {"vocabulary_size": 11, "depth": 2, "width": 16, "num_heads": 2, "hidden_dim": 24}
    return randomize(Transformer(**{**sizes, **options}))


def number_pairs(count, seed=0):
    """Four or five different numbers in English, and the same in German."""
    random = np.random.default_rng(seed)
    rows = [random.permutation(list(NUMBERS))[: random.integers(4, 6)] for _ in range(count)]
    return [(" ".join(row), " ".join(map(NUMBERS.get, row))) for row in rows]


def write_pairs(folder, split, pairs):
    folder.mkdir(exist_ok=True)
    for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        (folder / f"{split}.{language}").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return folder


def compiled(function):
    """With XLA, on either backend."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)

    import tensorflow as tf

    return tf.function(function, jit_compile=True)


def tiny_detector(family, **options):
    backbone = ResNet((1, 1, 1), bottleneck=False, filters=4, name="backbone")
    sizes = {"depth": 1, "decoder_depth": 2, "width": 64, "num_heads": 2, "hidden_dim": 16}
    return family(**{"num_classes": 3, "backbone": backbone, "num_queries": 6, **sizes, **options})


def write_squares(folder, split, count, seed=0):
    """One or two coloured squares on grey, in YOLO's format. Some images are upright."""
    random = np.random.default_rng(seed)
    for part in ("images", "labels"):
        (folder / part / split).mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(COLOURS))
    for index in range(count):
        height, width = (48, 64) if index % 4 else (64, 48)
        pixels, rows = np.full((height, width, 3), 128, "uint8"), []
        for half in random.permutation(2)[: random.integers(1, 3)]:
            label, side = random.integers(3), random.integers(16, 22)
            x, y = half * width // 2 + random.integers(3), random.integers(height - side)
            pixels[y : y + side, x : x + side] = [*COLOURS.values()][label]
            box = np.array([x + side / 2, y + side / 2, side, side]) / ([width, height] * 2)
            rows.append(" ".join(map(str, [label, *box])))
        Image.fromarray(pixels).save(folder / "images" / split / f"{index}.png")
        (folder / "labels" / split / f"{index}.txt").write_text("\n".join(rows))
    return folder


DETECTION_RECIPE = """
task: detection
data: {short_side: 48, long_side: 64}
training: {batch_size: 4, steps: 250, validations: 1, precision: float32}
optimizer: {learning_rate: 3e-3, clip_norm: 0.1}
"""


def sampling_problem():
    """`sample`'s arguments for three maps. Points lie inside, on the edges and far outside."""
    random, shapes, places = np.random.default_rng(0), np.int32([[5, 7], [3, 2], [1, 1]]), []
    for sides in shapes.T[::-1]:
        places.append(np.float32(random.uniform(-2, sides.repeat(2) + 1, (2, 30, 2, 6))))
    places[0][:, 0], places[1][:, 1] = 1e9, -1e9
    return normal(2, 42, 2, 3), shapes, *places, normal(2, 30, 2, 6, seed=1)


def scene(height, width, seed=0):
    """Noisy blocks of the three colours, and their mask, whose first row is a fourth value."""
    random = np.random.default_rng(seed)
    blocks = Image.fromarray(random.permutation(np.arange(6, dtype="uint8") % 3).reshape(2, 3))
    mask = np.array(blocks.resize((width, height), Image.Resampling.NEAREST))
    pixels = np.array([*COLOURS.values()])[mask] + random.integers(-30, 30, (height, width, 3))
    mask[0] = 3
    return pixels.astype("uint8"), mask


def write_picture(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(
        path, **options
    )
    return path


def write_scenes(folder, split, count, seed=0):
    """In CamVid's layout, and of several sizes."""
    for index in range(count):
        pixels, mask = scene(*[(30, 44), (51, 37), (24, 24)][index % 3], seed=seed + index)
        write_picture(folder / split / f"{index}.png", pixels)
        write_picture(folder / f"{split}annot" / f"{index}.png", mask)
    (folder / "classes.txt").write_text("\n".join(COLOURS))
    return folder


def tiny_setr(head="pup", **options):
    backbone = ViT(**{**TINY, "depth": 1, "image_size": 16})
    return SETR(
        **{"num_classes": 3, "channels": 8, "stages": 2, **options}, backbone=backbone, head=head
    )


SEGMENTATION_RECIPE = """
task: segmentation
data: {augmentation: {colour_jitter: false, scales: [0.8, 1.3]}, loss: {dice_weight: 0.5}}
training: {batch_size: 4, steps: 80, validations: 1, precision: float32}
optimizer: {learning_rate: 1e-2}
schedule: {decay: poly}
"""
