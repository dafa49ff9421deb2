import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_transformers as kt
from keras_transformers.explanations.recording import Grid
from tests.export.families import small, vit
from tests.helpers import COLOURS, encode, noise, randomize, tiny_vit

PHOTOGRAPH = noise(30, 44)


def attention_by_hand(model, images):
    """Each block's mean attention, from the ViT's own weights."""
    tokens, layers = model._embed(model._grid(images), True, False), []
    for block in model.encoder.blocks:
        normed = np.asarray(block.attention_residual.enter(tokens))[0]
        denses = block.attention.query_dense, block.attention.key_dense
        q, k = (np.reshape(dense(normed), (len(normed), model.num_heads, -1)) for dense in denses)
        logits = np.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5
        layers.append(np.mean(keras.ops.softmax(logits), axis=0))
        tokens = block(tokens)
    return layers


@pytest.mark.parametrize("pooling", ["token", "mean", "token_and_mean"])
def test_rollout_is_the_product_of_the_layers_matrices(pooling):
    model = tiny_vit(pooling=pooling, image_size=(8, 20))
    predictor = kt.load(kt.tasks.Classification(model, COLOURS, (8, 20)))
    explanation = predictor.explain(PHOTOGRAPH, merge_tokens=0.5)

    first, last = attention_by_hand(
        model, predictor.task.preprocess(tf.constant([encode(PHOTOGRAPH)]))["images"]
    )
    identity = np.eye(len(first))
    product = ((last + identity) / 2 @ (first + identity) / 2)[:, -10:]
    rows = {"token": product[0], "mean": product[-10:].mean(axis=0)}
    expected = rows.get(pooling, sum(rows.values())).reshape(2, 5)
    np.testing.assert_allclose(explanation.arrays["rollout"], expected / expected.sum(), atol=1e-6)
    (predicted,) = predictor.predict(PHOTOGRAPH)
    for found, usual in zip(explanation.result["classes"], predicted["classes"], strict=True):
        assert found == usual | {"score": pytest.approx(usual["score"], abs=1e-5)}


def test_a_model_of_kerass_own_layers_is_shown_where_it_looks():
    images = keras.Input((16, 24, 3))
    patches = keras.layers.Conv2D(1, 4, 4, kernel_initializer="ones")(images)
    tokens = keras.layers.Reshape((24, 1))(patches)
    attention = keras.layers.MultiHeadAttention(1, 1, kernel_initializer="ones")
    attended = attention(keras.ops.ones_like(tokens), tokens)
    logits = keras.layers.Dense(3)(keras.layers.GlobalAveragePooling1D()(attended))
    task = kt.tasks.Classification(keras.Model(images, logits), COLOURS, (16, 24))
    pixels = np.zeros((64, 96, 3), "uint8")
    pixels[16:32, 64:80] = 90

    explanation = kt.load(task).explain(pixels)
    rollout, picture = explanation.arrays["rollout"], np.asarray(explanation.view)
    assert np.unravel_index(rollout.argmax(), rollout.shape) == (1, 4)
    assert rollout.max() == pytest.approx(0.5 + 0.5 / 24, abs=1e-3)
    heat = picture[-299:, -448:].sum(axis=-1)
    assert np.argwhere(heat > 0.95 * heat.max()).mean(axis=0) / heat.shape == pytest.approx(
        [3 / 8, 3 / 4], 0.02
    )
    assert "call" not in vars(attention)


def test_cells_lie_on_their_patches_whatever_is_padded_or_left_over():
    cells = np.float32([[0, 0, 1]])
    assert Grid(1, 3, (4, 12)).to_pixels(cells, (4, 9))[0].argmax() == 8
    assert Grid(1, 3, (4, 12)).to_pixels(cells, (4, 15))[0, 11:].tolist() == [1, 0, 0, 0]
    assert Grid(1, 3, (4, 12)).from_pixels(np.ones((4, 9), "float32")).tolist() == [[1, 1, 0.25]]


def test_each_class_of_a_mask_has_a_rollout_that_leans_to_its_own_pixels():
    model = kt.models.SETR(3, vit(), "naive", channels=8, auxiliary=False)
    predictor = kt.load(kt.tasks.Segmentation(randomize(model), COLOURS, 30, class_ids=[7, 3, 5]))
    explanation = predictor.explain(PHOTOGRAPH)
    mask, classes = explanation.result["mask"], explanation.result["classes"]
    assert len(classes) > 1 and explanation.arrays["rollout"].shape == (len(classes), 30, 44)
    for each, rollout in zip(classes, explanation.arrays["rollout"], strict=True):
        assert rollout.sum() == pytest.approx(1)
        assert rollout[mask == each["id"]].mean() > rollout[mask != each["id"]].mean()
    for each, excess in zip(classes, explanation.arrays["excess"], strict=True):
        assert excess[mask == each["id"]].mean() > excess[mask != each["id"]].mean()


def test_a_mask_of_one_class_has_no_excess():
    model = kt.models.SETR(3, vit(), "naive", channels=8, auxiliary=False)
    next(x for x in model.weights if x.path.endswith("classes/bias")).assign([0, 99, 0])
    arrays = kt.load(kt.tasks.Segmentation(model, COLOURS, 30)).explain(PHOTOGRAPH).arrays
    assert arrays["rollout"].shape == (1, 30, 44) and not arrays["excess"].any()


@pytest.mark.parametrize("family", ["detr", "deformable"])
@pytest.mark.parametrize("canvas", [None, (64, 96)])
def test_each_detection_has_its_own_querys_attention(family, canvas, vocabulary, monkeypatch):
    task = small(family, vocabulary).task
    task = task.at_size(canvas) if canvas else task
    pixels, layer = noise(96, 64), task.model.decoder.blocks[-1].cross_attention
    explanation = kt.load(task).explain(pixels, threshold=0)

    calls, call = [], layer.call
    monkeypatch.setitem(vars(layer), "call", lambda *x, **y: calls.append((x, y)) or call(*x, **y))
    outputs = task.network(task.preprocess(tf.constant([encode(pixels)])))
    arguments, options = calls[-1]
    _, weights, *points = (
        x[0].numpy() for x in call(*arguments, **options, return_attention_scores=True)
    )
    corners = np.clip(kt.losses.boxes.to_corners(outputs["boxes"][0]), 0, 1) * [64, 96, 64, 96]
    objects, arrays = explanation.result["objects"], explanation.arrays
    queries = [np.abs(corners - each["box"]).sum(axis=1).argmin() for each in objects]
    assert len(queries) == 6 and queries != sorted(queries)
    if family == "detr":
        assert arrays["attention"].shape == (6, 2, *((4, 6) if canvas else (4, 3)))
        np.testing.assert_allclose(
            arrays["attention"].reshape(6, 2, -1), weights.swapaxes(0, 1)[queries], atol=1e-5
        )
        return
    np.testing.assert_allclose(arrays["weights"].reshape(6, 2, 16), weights[queries], atol=1e-5)
    assert arrays["points"].shape == (6, 2, 4, 4, 2)
    shares = options["valid_shares"][0, 0] if canvas else 1
    finest = points[0][queries, :, :4] / shares * [64, 96]
    np.testing.assert_allclose(arrays["points"][:, :, 0], finest, atol=1e-3)


def test_without_a_confident_detection_the_best_is_shown(vocabulary, capsys):
    explanation = small("deformable", vocabulary).explain(PHOTOGRAPH)
    assert len(explanation.result["objects"]) == len(explanation.arrays["points"]) == 1
    assert "nothing reaches the threshold" in capsys.readouterr().err


def test_a_translation_of_as_many_pieces_as_its_source(translator):
    explanation = translator.explain("two five one three")
    arrays = explanation.arrays
    assert explanation.result["text"] == "zwei fünf eins drei"
    assert arrays["source"].tolist() == ["▁two", "▁five", "▁one", "▁three", "<end>"]
    assert arrays["target"].tolist() == ["▁zwei", "▁fünf", "▁eins", "▁drei", "<end>"]
    for kind in ("encoder", "decoder", "cross"):
        assert arrays[kind].shape == (1, 4, 5, 5)
        np.testing.assert_allclose(arrays[kind].sum(axis=-1), 1, atol=1e-5)
    assert not np.triu(arrays["decoder"], 1).any()
    assert np.triu(arrays["encoder"], 1).any() and np.triu(arrays["cross"], 1).any()


def test_files_and_notebooks(run_folder, exports, translator, tmp_path):
    explanation = kt.load(exports["saved-model"]).explain(PHOTOGRAPH)
    for name in ("a.png", "a.JPG", "a.html", "a.NPZ"):
        explanation.save(tmp_path / "new" / name)
    assert np.array_equal(Image.open(tmp_path / "new/a.png"), explanation.view)
    assert Image.open(tmp_path / "new/a.JPG").format == "JPEG"
    assert "data:image/jpeg" in (tmp_path / "new/a.html").read_text()
    rollout = kt.load(run_folder).explain(PHOTOGRAPH).arrays["rollout"]
    np.testing.assert_allclose(np.load(tmp_path / "new/a.NPZ")["rollout"], rollout, atol=1e-6)
    assert explanation._repr_png_().startswith(b"\x89PNG") and explanation._repr_html_() is None

    page = translator.explain("one two")
    page.save(tmp_path / "b.npz")
    assert np.load(tmp_path / "b.npz")["source"][0] == "▁one"
    assert page._repr_html_().startswith("<iframe sandbox") and page._repr_png_() is None
    with pytest.raises(kt.UserError, match=r"b.png: its name must end in .html or .npz"):
        page.save(tmp_path / "b.png")


def test_mistakes(run_folder, exports, translator, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(encode(PHOTOGRAPH, "JPEG")[:200])
    resnet = kt.models.ResNet((1,), num_classes=3, filters=4)
    cases = [
        (kt.load(run_folder), tmp_path / "cut.jpg", "cut.jpg is damaged"),
        (kt.load(run_folder), [PHOTOGRAPH] * 2, "takes one image"),
        (kt.load(exports["litert"]), PHOTOGRAPH, "cannot be trained, explained"),
        (kt.load(kt.tasks.Classification(resnet, COLOURS, 16)), PHOTOGRAPH, "no attention to show"),
        (translator, " ", "is blank"),
        (translator, "one " * 50, "longer than the 40 tokens"),
        (kt.load([translator, translator]), "one", "Explain each of its models"),
    ]
    for predictor, given, message in cases:
        with pytest.raises(kt.UserError, match=message):
            predictor.explain(given)
