"""Published checkpoints on real data. `make parity` compares their outputs with transformers'."""

import pytest

import keras_transformers as kt
from tests.helpers import run_python, write_pairs

pytestmark = pytest.mark.slow


def test_vit_b16_keeps_its_score_through_both_exports(shared_data, tmp_path):
    data, model = shared_data / "imagenet-sample", kt.load("google/vit-base-patch16-224")
    assert model.evaluate(data)["top1"] == pytest.approx(0.880, abs=0.005)
    model.export(tmp_path / "served")
    assert kt.load(tmp_path / "served").evaluate(data)["top1"] == pytest.approx(0.880, abs=0.005)
    model.export(tmp_path / "vit.tflite", precision="int8")
    assert kt.load(tmp_path / "vit.tflite").evaluate(data)["top1"] >= 0.870


def test_dinov2_fine_tunes_and_exports(shared_data, tmp_path):
    data = shared_data / "clothing"
    overrides = {"training.steps": 60, "training.validations": 1, "optimizer.learning_rate": 5e-5}
    tuned = kt.train(
        "classification/vit_finetune",
        data,
        tmp_path / "run",
        start_from="facebook/dinov2-small",
        overrides=overrides,
    )
    assert tuned.export(tmp_path / "tuned.tflite", precision="float16", data=data)["top1"] > 0.85


def test_t5_small_keeps_its_translations_through_both_exports(shared_data, tmp_path):
    """On the first 300 sentences; docs/benchmarks.md has the commands for all 3,003."""
    news = shared_data / "wmt-newstest" / "en-de"
    sides = [
        (news / f"newstest2014.{x}").read_text("utf-8").split("\n")[:300] for x in ("en", "de")
    ]
    data = write_pairs(tmp_path / "news", "test", zip(*sides, strict=True))
    model = kt.load("google-t5/t5-small", source="en", target="de", max_length=128)
    model.export(tmp_path / "served")
    served, own = (m.predict(sides[0][:100]) for m in (kt.load(tmp_path / "served"), model))
    assert [result["text"] for result in served] == [result["text"] for result in own]
    report = model.export(tmp_path / "t5.tflite", precision="int8", data=data)
    assert report["source_bleu"] > 22 and report["bleu"] >= report["source_bleu"] - 0.5


PEAK_MEMORY = """
import pathlib, re, sys
import keras_transformers as kt

changes = {"training.steps": 10, "training.validations": 1, "model.preset": "transformer_tiny"}
changes |= {"data.source": "en", "data.target": "de"}
kt.train("translation/transformer_small", *sys.argv[1:], overrides=changes)
# Not `getrusage`, whose peak starts at that of the parent process.
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


def test_memory_stays_flat_as_the_corpus_grows(shared_data, tmp_path):
    peaks = []
    for times in (1, 10, 40):
        (data := tmp_path / f"times_{times}").mkdir()
        for language in ("en", "de"):
            text = (shared_data / "multi30k" / f"train.{language}").read_bytes()
            (data / f"train.{language}").write_bytes(text * times)
            (data / f"val.{language}").write_bytes(text.partition(b"\n")[0])
        process = run_python("-c", PEAK_MEMORY, data, data / "run")
        assert process.returncode == 0, process.stderr
        peaks.append(int(process.stdout))
    print("Peak memory in kB:", peaks)
    assert max(peaks) < 1.1 * peaks[0]


def test_detr_r50_keeps_its_score_through_both_exports(shared_data, tmp_path):
    data, model = shared_data / "coco-val2017", kt.load("facebook/detr-resnet-50")
    assert len(set(model.task.labels) - {"N/A"}) == 80
    report = model.export(tmp_path / "served", data=data)
    model.export(tmp_path / "detr.tflite", precision="int8")
    int8 = kt.load(tmp_path / "detr.tflite").evaluate(data)["ap"]
    print("AP of the model, the SavedModel and int8:", report["source_ap"], report["ap"], int8)
    assert [report["source_ap"], report["ap"]] == pytest.approx([0.443] * 2, abs=0.005)
    assert int8 >= report["source_ap"] - 0.015


def test_doordetect_trains_as_it_is(shared_data, tmp_path):
    data, overrides = shared_data / "doordetect", {"training.steps": 240, "training.validations": 1}
    tuned = kt.train("detection/detr_finetune", data, tmp_path / "run", overrides=overrides)
    assert tuned.task.labels == ["door", "handle", "cabinet door", "refrigerator door"]
    assert tuned.evaluate(data)["ap50"] > 0.03


def test_setr_learns_camvid_and_keeps_its_score_in_int8(shared_data, tmp_path):
    data, overrides = shared_data / "camvid", {"training.steps": 150, "training.validations": 1}
    tuned = kt.train("segmentation/setr_finetune", data, tmp_path / "run", overrides=overrides)
    assert tuned.task.labels[-1] == "Bicyclist"
    report = tuned.export(tmp_path / "a.tflite", precision="int8", data=data)
    assert report["source_miou"] > 0.5 and report["miou"] >= report["source_miou"] - 0.01
