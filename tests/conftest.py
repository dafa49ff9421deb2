from keras_transformers.quiet import start_keras_quietly

start_keras_quietly()

import signal  # noqa: E402

import hypothesis  # noqa: E402
import keras  # noqa: E402
import pytest  # noqa: E402

from tests import helpers  # noqa: E402

hypothesis.settings.register_profile(
    "quick", max_examples=20, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")
# A shell makes its background jobs ignore Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)

if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    # Two replicas for the trainer's tests. Devices can be split only before they are first used.
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def two_replicas():
    """One for the whole process: TensorFlow's collectives clash between two strategies."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A data set of three colours, with a train and a validation split."""
    root = tmp_path_factory.mktemp("colours")
    helpers.write_colours(root / "train", per_class=12, seed=0)
    helpers.write_colours(root / "validation", per_class=5, seed=1)
    return root


@pytest.fixture(scope="session")
def recipe_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "tiny.yaml"
    path.write_text(helpers.TINY_RECIPE)
    return path


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory, recipe_file, colours):
    """A tiny ViT that has learnt the colours."""
    import keras_transformers as kt

    folder = tmp_path_factory.mktemp("trained") / "run"
    kt.train(recipe_file, colours, folder)
    return folder


@pytest.fixture(scope="session")
def exports(tmp_path_factory, run_folder):
    """The run as a float32 SavedModel and `.tflite`."""
    import keras_transformers as kt

    root, trained = tmp_path_factory.mktemp("exports"), kt.load(run_folder)
    paths = {"saved-model": root / "served", "litert": root / "colours.tflite"}
    for path in paths.values():
        trained.export(path)
    return paths


@pytest.fixture
def shared_data():
    if not helpers.SHARED_DATA.is_dir():
        pytest.skip("the real data sets are absent")
    return helpers.SHARED_DATA


@pytest.fixture(scope="session")
def numbers(tmp_path_factory):
    """A corpus of number words in English and German."""
    root = tmp_path_factory.mktemp("numbers")
    helpers.write_pairs(root, "train", helpers.number_pairs(600))
    return helpers.write_pairs(root, "val", helpers.number_pairs(20, seed=1))


@pytest.fixture(scope="session")
def translation_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "numbers.yaml"
    path.write_text(helpers.TRANSLATION_RECIPE)
    return path


@pytest.fixture(scope="session")
def translation_run(tmp_path_factory, translation_recipe, numbers):
    """A tiny Transformer that has learnt the numbers."""
    import keras_transformers as kt

    folder = tmp_path_factory.mktemp("translator") / "run"
    kt.train(translation_recipe, numbers, folder, source="en", target="de")
    return folder


@pytest.fixture(scope="session")
def translator(translation_run):
    import keras_transformers as kt

    return kt.load(translation_run)


@pytest.fixture(scope="session")
def vocabulary():
    from keras_transformers.tasks import Vocabulary

    return Vocabulary.learn((text for pair in helpers.number_pairs(50) for text in pair), 330)


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    root = helpers.write_squares(tmp_path_factory.mktemp("squares"), "train", 200)
    return helpers.write_squares(root, "val", 12, seed=1)


@pytest.fixture(scope="session")
def detection_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "squares.yaml"
    path.write_text(helpers.DETECTION_RECIPE)
    return path


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = helpers.write_scenes(tmp_path_factory.mktemp("scenes"), "train", 12)
    return helpers.write_scenes(root, "val", 4, seed=100)


@pytest.fixture(scope="session")
def segmentation_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipe") / "scenes.yaml"
    path.write_text(helpers.SEGMENTATION_RECIPE)
    return path
