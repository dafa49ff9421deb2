import concurrent.futures
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import keras
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import keras_transformers as kt
from keras_transformers.export.repository import ModelFolder
from keras_transformers.runtimes.saved_model import version_folders
from tests.helpers import COLOURS, REPOSITORY, noise

OWN_CONFIG = """# Mine.
# Added by keras-transformers: "deleted"
model_config_list {
  config { name: "other" base_path: "/models/other" model_platform: "tensorflow" }
  config { name: "deleted" base_path: "/models/deleted" model_platform: "tensorflow" }
  config { name: "a" base_path: "/models/a" model_version_policy { all {} } }  # All of them.
}
"""


def entries(root):
    config = text_format.Parse((root / "models.config").read_text(), ModelServerConfig())
    return {entry.name: entry for entry in config.model_config_list.config}


def publish(exports, root, name, draft="draft"):
    copy = shutil.copytree(exports["saved-model"] / "1", root / name / draft)
    return ModelFolder(root / name).publish(copy)


def test_the_config_gains_exports_loses_deleted_ones_and_keeps_the_rest(exports, tmp_path):
    (tmp_path / "models.config").write_text(OWN_CONFIG)
    shutil.copytree(exports["saved-model"], tmp_path / "a")
    (tmp_path / "no versions").mkdir()
    publish(exports, tmp_path, 'b "é"')
    found, text = entries(tmp_path), (tmp_path / "models.config").read_text()
    assert list(found) == ["other", "a", 'b "é"'] and found["a"].HasField("model_version_policy")
    assert (found['b "é"'].base_path, found['b "é"'].model_platform) == (
        '/models/b "é"',
        "tensorflow",
    )
    assert "# Mine." in text and "# All of them." in text


def test_a_broken_config_is_named_and_left_alone(exports, tmp_path):
    (tmp_path / "models.config").write_text("model_config_list {")
    with pytest.raises(kt.UserError, match=r"models.config is not a model server's config"):
        kt.load(exports["saved-model"]).export(tmp_path / "a")
    assert [path.name for path in tmp_path.iterdir()] == ["models.config"]


def test_exports_at_the_same_moment_each_get_a_version(exports, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        versions = pool.map(lambda n: publish(exports, tmp_path, "ab"[n % 2], f".{n}"), range(8))
    assert sorted(path.name for path in versions) == sorted("1234" * 2)
    assert set(entries(tmp_path)) == {"a", "b"}


def test_a_layer_that_needs_xla_is_refused_unless_asked_for(tmp_path):
    class Compiled(keras.Layer):
        def call(self, images):
            return tf.function(lambda x: tf.reduce_mean(x, (1, 2)), jit_compile=True)(images)

    source = kt.load(kt.tasks.Classification(keras.Sequential([Compiled()]), COLOURS, 4))
    with pytest.raises(kt.UserError, match="need XLA"):
        source.export(tmp_path / "a")
    assert source.export(tmp_path / "a", xla=True)["path"] == str(tmp_path / "a/1")


EXPORTING = """
import sys
import keras_transformers as kt

source = kt.load(sys.argv[1])
print(flush=True)
while True:
    source.export(sys.argv[2])
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["served", "a.tflite"])
def test_an_export_killed_at_any_moment_leaves_only_whole_versions(run_folder, tmp_path, name):
    out, moments = tmp_path / name, random.Random(0)
    parent = out if name == "served" else tmp_path
    command, drafts = [sys.executable, "-c", EXPORTING, run_folder, out], set()
    for _ in range(8):
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=REPOSITORY) as process:
            process.stdout.readline()
            time.sleep(moments.uniform(0, 6))
            process.kill()
        drafts |= set(parent.glob(".partial-*"))
        for path in version_folders(out) if name == "served" else filter(Path.exists, [out]):
            assert name != "served" or (path / "assets.extra/tf_serving_warmup_requests").is_file()
            assert len(kt.load(path).predict(noise(9, 9))[0]["classes"]) == 3
        assert not (tmp_path / "models.config").exists() or list(entries(tmp_path)) == [name]
    kt.load(run_folder).export(out)
    assert drafts and not list(parent.glob(".partial-*"))
