import shutil

import pytest
import tensorflow as tf

import keras_transformers as kt


@pytest.mark.parametrize("operation", ["WriteFile", "SaveV2"])
def test_a_saved_model_that_writes_files_is_refused(exports, tmp_path, operation):
    marker = tmp_path / "written"

    def write():
        if operation == "WriteFile":
            tf.io.write_file(str(marker), "x")
        else:
            tf.raw_ops.SaveV2(
                prefix=str(marker), tensor_names=["x"], shape_and_slices=[""], tensors=[1]
            )

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "image_bytes")])
    def serve(image_bytes):
        tf.cond(tf.size(image_bytes) > 0, write, lambda: None)
        return image_bytes

    tf.saved_model.save(tf.Module(), str(tmp_path / "1"), serve)
    with pytest.raises(kt.UserError, match="not exported by keras-transformers"):
        kt.load(tmp_path)
    shutil.copytree(exports["saved-model"] / "1/assets.extra", tmp_path / "1/assets.extra")
    with pytest.raises(kt.UserError, match=f"'{operation}' could run code or reach outside"):
        kt.load(tmp_path)
    assert not list(tmp_path.glob("written*"))
