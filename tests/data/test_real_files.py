"""Data sets as labelling tools export them and as users copy them, and the report on bad ones."""

import json
import shutil
import unicodedata
import zlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps, PngImagePlugin

import keras_transformers as kt
from keras_transformers.data import (
    box_formats,
    classification,
    examples,
    mask_reading,
    parallel_text,
)
from keras_transformers.data.decoding import decode_image
from keras_transformers.data.image_headers import read_header
from keras_transformers.data.image_inputs import image_inputs
from keras_transformers.data.text_inputs import text_inputs
from keras_transformers.storage import user_path
from tests.helpers import encode, noise, write_picture, write_scenes

STEM = "café (1) [a]"
DECOMPOSED = unicodedata.normalize("NFD", STEM)
# A cat at (8, 4) to (40, 20) in an image of 80x40.
YOLO = "0 0.3 0.3 0.4 0.4"


def coco(name, first_id=1, number=int, **more):
    box = [*map(number, (8, 4, 32, 16))]
    own = {"id": number(0), "image_id": number(1), "category_id": number(first_id), "bbox": box}
    content = {
        "categories": [{"id": number(first_id), "name": "cat", "supercategory": ""}],
        "images": [{"id": number(1), "file_name": name, "width": number(80), "height": number(40)}],
        "annotations": [own | more],
    }
    return json.dumps(content, indent=1, ensure_ascii=False)


def voc(name):
    return (
        f'<?xml version="1.0" encoding="utf-8"?>\n<annotation>\n<filename>{name}</filename>\n'
        "<size><width>80.0</width><height>40</height><depth></depth></size>\n"
        "<object><name>cat</name><bndbox><xmin>8.00</xmin><xmax>40.00</xmax><ymin>4</ymin>"
        "<ymax>2e1</ymax></bndbox><attributes><attribute><name>rotation</name><value>0.0</value>"
        "</attribute></attributes></object>\n</annotation>"
    )


README = {"README.roboflow.txt": "Exported on 1 May", "README.dataset.txt": "# Cats"}
NAME = f"{STEM}.jpg"
# name -> (the image's folder, the other files)
EXPORTS = {
    "CVAT COCO": (
        "images/default",
        {
            "annotations/instances_default.json": coco(
                NAME, attributes={"occluded": False}, segmentation=[]
            )
        },
    ),
    "CVAT COCO with subsets": (
        "images/Train/day 1",
        {"annotations/instances_Train.json": coco(f"day 1/{NAME}")},
    ),
    "CVAT VOC": (
        "JPEGImages",
        {f"Annotations/{STEM}.xml": voc(NAME), "ImageSets/Main/default.txt": STEM}
        | {"labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,2,3::"},
    ),
    "CVAT VOC with subsets": (
        "JPEGImages/day 1",
        {
            f"Annotations/day 1/{STEM}.xml": voc(f"day 1/{NAME}"),
            "ImageSets/Main/Train.txt": f"day 1/{STEM}",
        },
    ),
    "CVAT YOLO": (
        "obj_train_data",
        {
            f"obj_train_data/{STEM}.txt": YOLO,
            "obj.names": "cat",
            "train.txt": f"data/obj_train_data/{NAME}",
        }
        | {"obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names"},
    ),
    "CVAT Ultralytics": (
        "images/train",
        {f"labels/train/{STEM}.txt": YOLO, "train.txt": f"data/images/train/{NAME}"}
        | {"data.yaml": "names:\n  0: cat\npath: .\ntrain: train.txt"},
    ),
    "Label Studio COCO": (
        "images",
        {"result.json": coco(f"images\\{NAME}", 0, float, iscrowd=0.0, ignore=0)},
    ),
    "Label Studio COCO from storage": (
        "images",
        {"result.json": coco("/data/upload/1/caf%C3%A9%20(1)%20[a].jpg", 0, area=None)},
    ),
    "Label Studio VOC": ("images", {f"Annotations/{STEM}.xml": voc(NAME)}),
    "Label Studio YOLO": (
        "images",
        {
            f"labels/{STEM}.txt": YOLO,
            "classes.txt": "cat",
            "notes.json": '{"categories": [{"id": 0, "name": "cat"}], "info": {}}',
        },
    ),
    "Roboflow COCO": ("train", {"train/_annotations.coco.json": coco(NAME, number=str)} | README),
    "Roboflow VOC": ("train", {f"train/{STEM}.xml": voc(NAME)} | README),
    "Roboflow YOLO": (
        "train/images",
        {f"train/labels/{STEM}.txt": "0.0 3e-1 .3 0.4\t0.4 ", **README}
        | {"data.yaml": "train: ../train/images\nval: ../valid/images\n\nnc: 1\nnames: ['cat']"},
    ),
    "Roboflow Darknet": (
        "train",
        {f"train/{STEM}.txt": YOLO, "train/_darknet.labels": "cat"} | README,
    ),
}
SAVED = {
    "clean": (NAME, lambda text: f"{text}\n".encode()),
    "on Windows": (f"{STEM}.JPG", lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")),
    "on macOS": (f"{DECOMPOSED}.jpg", str.encode),
}


def written(root, files, save=str.encode):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(save(content) if isinstance(content, str) else content)
    return root


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("export", EXPORTS)
def test_every_tools_export_gives_the_same_box(tmp_path, export, saved):
    (folder, files), (name, save) = EXPORTS[export], SAVED[saved]
    strays = (".DS_Store", f"{folder}/Thumbs.db", f"{folder}/._{name}", f"__MACOSX/{name}")
    # A PNG, whatever its name says.
    files = files | {f"{folder}/{name}": encode(noise(40, 80))} | dict.fromkeys(strays, b"\0\5")
    root = written(tmp_path / "cats [2]", files, save)
    for data in (root, user_path(f"file://{root}")):
        found = box_formats.open_data(data).read("train")
        assert list(found.class_names) == ["cat"] and len(found) == 1
        assert found.images[0].boxes == pytest.approx(np.array([[0.3, 0.3, 0.4, 0.4, 0, 0, 512]]))


def test_masks_meet_their_images_however_the_names_are_spelt(tmp_path):
    write_picture(tmp_path / f"train/{DECOMPOSED}.JPG", noise(2, 3))
    write_picture(tmp_path / f"train/{STEM}_mask.png", np.uint8([[0, 1, 1], [0, 0, 1]]))
    written(
        tmp_path, {"train/_classes.csv": "\ufeffPixel Value, Class\r\n0.0, background\r\n1.0, cat"}
    )
    found = mask_reading.open_data(tmp_path, None).read("train")
    assert (len(found), found.class_names) == (1, ["background", "cat"])


def png_chunk(kind, content):
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def test_the_header_and_the_decoder_agree_on_which_way_is_up(tmp_path):
    exif, text, plain = Image.Exif(), PngImagePlugin.PngInfo(), encode(noise(4, 8))
    exif[0x0112] = 6
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    text.add_itxt("XML:com.adobe.xmp", xmp.decode())
    forms = [encode(noise(4, 8), x, exif=exif) for x in ("JPEG", "PNG", "WEBP")]
    forms += [plain[:-12] + png_chunk(b"eXIf", exif.tobytes()[6:]) + plain[-12:]]
    forms += [encode(noise(4, 8), "JPEG", xmp=xmp), encode(noise(4, 8), pnginfo=text)]
    for content, size in zip(forms, [(8, 4)] * 4 + [(4, 8)] * 2, strict=True):
        (tmp_path / "a").write_bytes(content)
        assert read_header(tmp_path / "a").upright == decode_image(content).shape[:2] == size


def test_real_forms_are_the_same_in_training_predict_and_a_saved_model(
    shared_data, exports, tmp_path
):
    paths = sorted((shared_data / "image-forms").glob("*/*"))
    for colour in ("blue", "green"):
        (tmp_path / colour).mkdir()
    for at, path in enumerate(paths):
        shutil.copy(path, tmp_path / ("blue" if at < 9 else "green") / f"{at:02} é.PNG")
        with Image.open(path) as image:
            assert read_header(path).upright == ImageOps.exif_transpose(image).size[::-1]
    served = kt.load(exports["saved-model"])
    own = kt.load(served.runtime.keras_task())
    assert len(own.task.open(tmp_path).read_checked([""], skip_bad=False)[0]) == len(paths)
    unchanged = kt.tasks.Augmentation(crop_area=None, flip=False)
    ((images, _),) = own.task.dataset(tmp_path, training=True, augmentation=unchanged)
    scores = [np.sort(tf.nn.softmax(own.model(images)).numpy().max(axis=1))]
    scores += [sorted(x["classes"][0]["score"] for x in m.predict(tmp_path)) for m in (own, served)]
    np.testing.assert_allclose(scores[1:], [scores[0]] * 2, atol=1e-5)


def test_a_pattern_may_lie_in_a_folder_with_brackets(tmp_path):
    path = write_picture(tmp_path / "photos [2024]" / "a [1].jpg", noise(2, 2))
    for given in (path, path.parent, path.with_name("*.jpg")):
        assert [each.name for each in image_inputs(given)] == [str(path)]


@pytest.fixture
def spoilt(tmp_path):
    """A COCO data set in which only good.jpg and thin.jpg can be used."""
    photo = encode(noise(40, 80), "JPEG")
    images = dict.fromkeys(("good", "thin", "text", "alien"), photo)
    images |= {"cut": photo[: len(photo) // 2], "page": b"<html>", "gone": None}
    content = json.loads(coco("good.jpg"))
    changes = {
        "thin": {"bbox": [5, 5, 0, 9]},
        "text": {"bbox": [1, "x"]},
        "alien": {"category_id": 7},
    }
    content["images"] = [{"id": name, "file_name": f"{name}.jpg"} for name in images]
    content["annotations"] = [
        content["annotations"][0] | {"image_id": name} | changes.get(name, {}) for name in images
    ]
    files = {f"{name}.jpg": image for name, image in images.items() if image}
    for split in ("train", "val"):
        written(tmp_path / "data" / split, files | {"boxes.json": json.dumps(content)})
    return tmp_path / "data"


def test_one_report_names_every_fault_of_every_split(spoilt, detection_recipe, tmp_path):
    with pytest.raises(kt.UserError) as raised:
        kt.train(detection_recipe, spoilt, tmp_path / "run", overrides={"model.preset": "detr_r50"})
    report = str(raised.value)
    for count in (
        "4 file(s) that cannot be used",
        "2 missing",
        "4 bad box",
        "2 box(es) with no area",
    ):
        assert count in report
    for split in ("train", "val"):
        for name in (
            "cut.jpg is damaged",
            "page.jpg is damaged",
            "boxes.json: annotations.2.bbox",
            "boxes.json: annotations.3",
        ):
            assert f"{split}/{name}" in report
    assert "gone.jpg" in report and "--skip-bad-files" in report and not (tmp_path / "run").exists()


def test_bad_examples_are_skipped_on_request_and_counted(spoilt, tmp_path, capsys):
    assert kt.pack("detection", spoilt, tmp_path / "out", skip_bad_files=True) == {
        "train": 2,
        "val": 2,
    }
    assert "4 file(s) that cannot be used" in capsys.readouterr().err


def test_in_a_large_set_files_that_were_cut_short_are_still_found(colours, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "PIXELS_DECODED", 0)
    data = shutil.copytree(colours / "train", tmp_path / "data")
    for format in ("JPEG", "PNG", "WEBP", "GIF", "BMP"):
        content = encode(noise(40, 80), format)
        (data / f"red/cut.{format}").write_bytes(content[: len(content) * 3 // 4])
        (data / f"red/whole.{format}").write_bytes(content + b"a trailer" * (format == "JPEG"))
    opened = classification.open_data(data)
    found = opened.read(None).checked(opened.problems, thorough=False)
    assert len(found) == 36 + 5 and not any("cut" in name for name in found.example_names())


def test_a_file_that_goes_during_a_run_is_named_and_the_run_saves(colours, recipe_file, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    remove = keras.callbacks.LambdaCallback(
        on_test_begin=lambda logs: (data / "validation/red/1.jpg").unlink()
    )
    with pytest.raises(kt.UserError, match=r"^Cannot read \S*validation/red/1.jpg: No such file"):
        kt.train(
            recipe_file, data, tmp_path / "run", callbacks=[remove], overrides={"training.steps": 2}
        )
    assert (tmp_path / "run/resume.npz").exists()


def too_large_images():
    side, small = (20_000).to_bytes(2, "little"), noise(8, 8)
    jpeg, png, gif = (encode(small, format) for format in ("JPEG", "PNG", "GIF"))
    at, frame = jpeg.index(b"\xff\xc0") + 5, gif.index(b",\0\0\0\0\x08\0")
    lossy, lossless = (encode(small, "WEBP", lossless=x) for x in (False, True))
    return {
        "JPEG": jpeg[:at] + side[::-1] * 2 + jpeg[at + 4 :],
        "PNG": png[:8] + png_chunk(b"IHDR", (b"\0\0" + side[::-1]) * 2 + png[24:29]) + png[33:],
        "GIF": gif[:6] + side * 2 + gif[10:],
        "GIF's frame": gif[: frame + 5] + side * 2 + gif[frame + 9 :],
        "WebP": lossy[:26] + b"\xff\x3f" * 2 + lossy[30:],
        "lossless WebP": lossless[:21] + b"\xff\xff\xff\x0f" + lossless[25:],
        "a sliver": encode(np.zeros((1, 70_000), "uint8")),
    }


def test_a_saved_model_refuses_huge_images_before_it_decodes_them(exports, tmp_path):
    serve = tf.saved_model.load(str(exports["saved-model"] / "1")).signatures["serving_default"]
    for content in too_large_images().values():
        with pytest.raises(tf.errors.InvalidArgumentError, match="more than 178,000,000 pixels"):
            serve(image_bytes=tf.constant([content]))
        (path := tmp_path / "a.jpg").write_bytes(content)
        with pytest.raises(kt.UserError, match="178,000,000 pixels"):
            read_header(path)


def test_only_the_first_frame_of_a_gif_is_read():
    first, *others = (Image.fromarray(noise(30, 40, seed)).quantize() for seed in range(3))
    content = encode(first, "GIF", save_all=True, append_images=others, comment="a" * 300, loop=0)
    for given in (content, content[:-500]):
        np.testing.assert_array_equal(decode_image(given), first.convert("RGB"))


def test_a_line_past_the_limit_is_refused_and_the_next_one_is_read(tmp_path, translator):
    (tmp_path / "a.txt").write_bytes(b"one\n" + b"a" * 5_000_000 + b"\ntwo")
    first, long, last = text_inputs(tmp_path / "a.txt")
    assert (first.read(), last.read(), last.name[-2:]) == (b"one", b"two", ":3")
    with pytest.raises(kt.UserError, match=r"a.txt:2 has over 1,000,000 bytes"):
        long.read()
    with pytest.raises(tf.errors.InvalidArgumentError, match="longer than"):
        translator.task.preprocess(tf.constant([" " * 1_000_001]))


LAUGHS = "a: &a [x, x]\n" + "".join(
    f"k{n}: &{'a' * (n + 1)} [{', '.join(['*' + 'a' * n] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"a.xml": '<!DOCTYPE a [<!ENTITY x SYSTEM "../secret">]><annotation>&x;</annotation>'},
            "a.xml declares XML entities",
        ),
        ({"a.txt": YOLO, "data.yaml": LAUGHS + "names: [cat]"}, "data.yaml expands to more than"),
        (
            {"a.txt": YOLO, "data.yaml": "names: !!python/object/apply:os.mkdir [[made]]"},
            "`names` must list",
        ),
        ({"a.txt": f"{YOLO}\n" * 10_001}, "a.txt gives a.jpg over 10,000 boxes"),
        (
            {"a.json": '{"images": "annotations", "categories": ' + "[" * 10**6},
            "a.json is not valid JSON",
        ),
        ({"a.json": coco("a.jpg")[:99]}, "a.json is not UTF-8 with 'images'"),
    ],
    ids=["entities", "aliases", "tags", "boxes", "nesting", "cut short"],
)
def test_hostile_and_oversized_annotations_are_refused(tmp_path, files, message, monkeypatch):
    monkeypatch.chdir(written(tmp_path, files | {"a.jpg": encode(noise(40, 80))}))
    with pytest.raises(kt.UserError, match=message):
        box_formats.open_data(tmp_path).read(None)
    assert not (tmp_path / "made").exists()


def test_an_annotation_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "a.json").open("wb") as sparse:
        sparse.truncate(8 * 10**9 + 1)
    with pytest.raises(kt.UserError, match="the limit is 8,000,000,000"):
        box_formats.open_data(tmp_path / "a.json").read(None)


def test_bad_lines_and_masks_are_all_named_and_can_be_skipped(tmp_path):
    text = written(tmp_path / "text", {"a.tsv": b"en\tde\na\tb\nf\xfcr\tc\nlone\nd\te"})
    masks = write_scenes(tmp_path / "masks", "train", 4)
    for name, value in (("0", 9), ("3", 8)):
        write_picture(masks / f"trainannot/{name}.png", np.full((30, 44), value, "uint8"))
    for opened, message in (
        (
            lambda: parallel_text.open_data(text, "en", "de"),
            r"(?s)a.tsv:3 is not UTF-8.*a.tsv:4 has 1 tab",
        ),
        (
            lambda: mask_reading.open_data(masks, None),
            r"(?s)0.png holds the value 9.*3.png holds the value 8",
        ),
    ):
        with pytest.raises(kt.UserError, match=message):
            opened().read("train")
        assert len(opened().read("train", skip_bad=True)) == 2
    rest, held = parallel_text.open_data(text, "en", "de").read("train", True).hold_out(0.5, 0)
    assert sorted([*rest.pairs(), *held.pairs()]) == [(b"a", b"b"), (b"d", b"e")]


def test_nothing_is_dropped_or_swapped_in_silence(tmp_path, capsys):
    image = encode(noise(40, 80))
    files = {"images/train/a.jpg": image, "images/val/b.jpg": image, "labels/train/a.txt": YOLO}
    box_formats.open_data(written(tmp_path / "yolo", files | {"labels/valid/b.txt": YOLO})).read(
        "train"
    )
    printed = capsys.readouterr().err
    assert "val/b.jpg" in printed and "valid/b.txt" in printed
    files = {
        "a.xml": voc("b.jpg"),
        "b.xml": voc("b.jpg"),
        "c.xml": voc("c.jpg"),
        "b.jpg": image,
        "c.jpg": image,
    }
    found = box_formats.open_data(written(tmp_path / "voc", files)).read(None, skip_bad=True)
    assert found.example_names() == ["c.jpg"]


def test_a_file_whose_metadata_pillow_refuses_is_still_used(tmp_path):
    plain = encode(noise(4, 8))
    text = png_chunk(b"zTXt", b"Comment\0\0" + zlib.compress(bytes(2**21)))
    (tmp_path / "a.png").write_bytes(plain[:33] + text + plain[33:])
    assert read_header(tmp_path / "a.png").upright == (4, 8)
