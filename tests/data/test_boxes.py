import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

import keras_transformers as kt
from keras_transformers.data import detection as pipeline
from keras_transformers.data.box_augmentation import BoxAugmentation
from keras_transformers.data.box_formats import open_data
from keras_transformers.data.preprocessing import ImageScaling
from tests.helpers import COLOURS, noise

# For images of 80x40 pixels.
OBJECTS = {"a": [("cat", (8, 4, 40, 20)), ("dog", (40, 10, 80, 40))], "b": []}
EXPECTED = {"a": [["cat", 0.3, 0.3, 0.4, 0.4], ["dog", 0.75, 0.625, 0.5, 0.75]], "b": []}


def read_split(data, split):
    return open_data(data).read(split)


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))


def write_images(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for stem in OBJECTS:
        Image.fromarray(noise(40, 80)).save(folder / f"{stem}.jpg")


def coco(**changes):
    ids = {"cat": 7, "dog": 90}
    content = {
        "images": [{"id": s, "file_name": f"{s}.jpg", "height": 40, "width": 80} for s in OBJECTS],
        "categories": [{"id": id, "name": name} for name, id in reversed(ids.items())],
        "annotations": [
            {"image_id": "a", "category_id": ids[name], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for name, (x0, y0, x1, y1) in OBJECTS["a"]
        ],
    }
    return json.dumps(content | changes)


def voc(stem, size=(80, 40)):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}.0</xmax><ymax> {} </ymax>"
    objects = "".join(
        f"<object><name>{name}</name><bndbox>{box.format(*corners)}</bndbox></object>"
        for name, corners in OBJECTS[stem]
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size)
    return f"<annotation><filename>old.jpg</filename>{sides}{objects}</annotation>"


YOLO = "0 0.3 0.3 0.4 0.4\r\n1.0 0.5 0.25 1 0.25 1 1\r\n\r\n"
# name -> (where the images are, the other files)
LAYOUTS = {
    "COCO": ("train2017", {"annotations/instances_train2017.json": coco()}),
    "COCO beside its images": ("train", {"train/_annotations.coco.json": coco()}),
    "COCO without splits": ("images", {"result.json": coco()}),
    "COCO under each split": ("train/images", {"train/annotations/instances.json": coco()}),
    "COCO named otherwise": ("training", {"train_annotations.json": coco()}),
    "YOLO from LabelImg": (
        "door_training/Images",
        {"door_training/Labels/a.TXT": YOLO, "door_training/Labels/classes.txt": "cat\ndog"}
        | {"README.md": "", "project.xml": "<project/>"},
    ),
    "YOLO with keypoints": (
        "images",
        {"labels/a.txt": "0 .3 .3 .4 .4 .1 .1 2 .2 .2 2\n1 .75 .625 .5 .75 0 0 0 0 0 0"}
        | {"data.yaml": "names: [cat, dog]\nkpt_shape: [2, 3]"},
    ),
    "VOC": (
        "VOC2012/JPEGImages",
        {f"VOC2012/Annotations/{stem}.xml": voc(stem) for stem in OBJECTS}
        | {"VOC2012/ImageSets/Main/train.txt": "a\r\nb"},
    ),
    "VOC beside its images": ("train", {f"train/{stem}.xml": voc(stem) for stem in OBJECTS}),
    "YOLO": ("images/train", {"labels/train/a.txt": YOLO, "data.yaml": "names: {0: cat, 1: dog}"}),
    "YOLO by split": ("train/images", {"train/labels/a.txt": YOLO, "d.yml": "names: [cat, dog]"}),
    "YOLO beside its images": ("", {"a.txt": YOLO, "b.txt": "", "classes.txt": "cat\r\ndog\r\n"}),
}


def laid_out(folder, layout, changes=None, encoding="utf-8"):
    images, files = LAYOUTS[layout]
    write_images(folder / images)
    for name, text in (files | (changes or {})).items():
        write(folder / name, text, encoding)
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_every_layout_gives_the_same_objects(tmp_path, layout, encoding):
    examples = read_split(laid_out(tmp_path / "my [data]", layout, encoding=encoding), "train")
    found = {
        image.path.stem: [
            [examples.class_names[int(row[4])], *row[:4].astype(float).round(6)]
            for row in image.objects
        ]
        for image in examples.images
    }
    assert found == EXPECTED
    assert list(examples.class_ids) == ([7, 90] if "COCO" in layout else [0, 1])


@pytest.mark.parametrize(
    ("layout", "name", "text", "message"),
    [
        ("COCO without splits", "result.json", coco(images=[]), r"result.json: annotations.0"),
        ("COCO without splits", "result.json", coco().replace("b.jpg", "c.jpg"), "not.*c.jpg"),
        ("COCO without splits", "result.json", coco().replace("32, ", ""), "annotations.0.bbox"),
        ("COCO without splits", "other.json", coco(), "hold the same split"),
        ("VOC beside its images", "train/a.xml", "<annotation>", "a.xml is not valid XML"),
        ("VOC beside its images", "train/a.xml", voc("a", (40, 80)), "a.xml.*cropped or rotated"),
        ("VOC beside its images", "train/c.xml", voc("a"), "no image.*c.xml"),
        (
            "VOC beside its images",
            "train/c.xml",
            voc("a").replace("old", "b"),
            "b.jpg is annotated twice",
        ),
        ("YOLO", "train.txt", "images/train/c.jpg", "train.txt lists 'images/train/c.jpg'"),
        ("VOC beside its images", "train/b.jpg", "not a picture", "b.jpg"),
        ("YOLO", "labels/train/a.txt", "0 24 12 32 16", "a.txt:1 has 32"),
        ("YOLO", "labels/train/a.txt", "\n0 0.5 0.5 0.1", "a.txt:2 must hold"),
        ("YOLO", "labels/train/a.txt", "0 nan 0.5 0.1 0.1", "a.txt.*not a number"),
        ("YOLO", "labels/train/a.txt", "2 0.5 0.5 0.1 0.1", "a.txt has the class 2"),
        ("YOLO", "labels/train/a.txt", "", "no usable box"),
    ],
    ids=lambda value: value[:24],
)
def test_errors_name_the_file_and_the_cause(tmp_path, layout, name, text, message):
    with pytest.raises(kt.UserError, match=message):
        read_split(laid_out(tmp_path, layout, {name: text}), "train")


NAMES = "names: [cat, dog]\n"
SEVERAL_YEARS = {
    f"VOC{year}/{name}": text
    for year in (2007, 2012)
    for name, text in {
        "Annotations/a.xml": voc("a"),
        "Annotations/b.xml": voc("a"),
        "ImageSets/Main/trainval.txt": "a\nb",
        "ImageSets/Main/val.txt": "b",
    }.items()
}


@pytest.mark.parametrize(
    ("folders", "files", "train", "validation"),
    [
        (["images"], {"train.txt": "data/images/a.jpg", "valid.txt": "C:\\set\\b.jpg"}, "a", "b"),
        (
            ["images"],
            {"data.yaml": NAMES + "train: one.txt\nval: [two.txt]\ntest: ../test/images"}
            | {"one.txt": "./images/b.jpg", "two.txt": "/content/images/a.jpg"},
            "b",
            "a",
        ),
        (["x/images", "y/images"], {"d.yaml": NAMES + "train: ../x/images\nval: y"}, "ab", "ab"),
        ([f"door_training/images/{x}" for x in ("train07", "train12", "val")], {}, "abab", "ab"),
        (["VOC2007/JPEGImages", "VOC2012/JPEGImages"], SEVERAL_YEARS, "aa", "bb"),
    ],
)
def test_splits_are_the_data_sets_own(tmp_path, folders, files, train, validation):
    for folder in folders:
        write_images(tmp_path / folder)
        if "images" in folder:
            files = files | {f"{folder.replace('images', 'labels')}/{x}.txt": YOLO for x in "ab"}
    write_images(tmp_path / "runs/detect/train")
    for name, text in files.items():
        write(tmp_path / name, text)
    for data in [tmp_path, *tmp_path.glob("*.yaml")]:
        found = [[i.path for i in read_split(data, split).images] for split in ("train", "val")]
        assert ["".join(path.stem for path in paths) for paths in found] == [train, validation]
        assert set(found[0]).isdisjoint(found[1])


def test_roboflows_project_is_no_class(tmp_path):
    names = {0: "pets", 7: "cat", 90: "dog", 91: "fish"}
    categories = [
        {"id": id, "name": name, "supercategory": "pets" if id else "none"}
        for id, name in names.items()
    ]
    laid_out(tmp_path, "COCO without splits", {"result.json": coco(categories=categories)})
    assert read_split(tmp_path, "train").class_names == ["cat", "dog", "fish"]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_drawn_before_a_photograph_was_turned_turn_with_it(tmp_path, orientation):
    pixels, exif = np.zeros((40, 80), "uint8"), Image.Exif()
    pixels[4:20, 8:40], exif[0x0112] = 255, orientation
    path = laid_out(tmp_path, "VOC beside its images") / "train" / "a.jpg"
    Image.fromarray(pixels).save(path, exif=exif)
    with Image.open(path) as image:
        x0, y0, x1, y1 = ImageOps.exif_transpose(image).point(lambda x: x > 128).getbbox()
    found = read_split(tmp_path, "train").images[0].objects[0, :4] * [40, 80, 40, 80]
    assert found == pytest.approx([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0])


def test_augmented_boxes_stay_on_their_objects_in_batches_of_few_shapes(squares):
    examples = read_split(squares, "train")
    scaling = ImageScaling(short_side=96, long_side=160, mean=0, std=1 / 255)
    augmentation = BoxAugmentation(crop=0.5, scales=(80, 96, 112))
    shapes, count = set(), 0
    for (images, masks), objects in (
        pipeline.training_batches(examples, scaling, augmentation, 4, seed=0)
        .one_pass()
        .as_numpy_iterator()
    ):
        shapes.add(images.shape[1:3])
        count += len(images)
        assert not images[~masks].any()
        for image, mask, rows in zip(images, masks, objects, strict=True):
            size = np.array([mask[0].sum(), mask[:, 0].sum()])
            expected = np.zeros(mask.shape, bool)
            for *box, _ in rows[rows[:, 4] >= 0]:
                centre, sides = np.reshape(box, (2, 2)) * size
                (x0, y0), (x1, y1) = np.int32(np.round([centre - sides / 2, centre + sides / 2]))
                expected[y0:y1, x0:x1] = True
            is_coloured = np.ptp(image, axis=2) > np.ptp(COLOURS["red"]) / 2
            assert (expected != is_coloured).mean() < 0.02
    assert count == len(examples) and shapes <= set(scaling.canvases(augmentation.scales))


@pytest.mark.parametrize(
    ("size", "scaled"),
    [((480, 640), (800, 1066)), ((1000, 200), (1333, 266)), ((1, 5000), (1, 1333))],
)
def test_the_papers_sizes(size, scaled):
    assert ImageScaling().fit(tf.zeros((*size, 3), tf.uint8)).shape[:2] == scaled


@pytest.mark.parametrize(
    ("name", "split", "images", "boxes"),
    [("coco-val2017", "val2017", 98, 908), ("doordetect", "train", 160, 1139)],
)
def test_real_data_sets_read_as_they_are(shared_data, name, split, images, boxes):
    examples = read_split(shared_data / name, split)
    assert (len(examples), sum(len(image.objects) for image in examples.images)) == (images, boxes)


def test_one_splits_folder_takes_its_names_from_beside_it(tmp_path):
    config = {"d.yml": NAMES + "train: ../train/images\nval: ../valid/images"}
    splits = open_data(laid_out(tmp_path, "YOLO by split", config) / "train").splits
    assert list(splits) == [""] and splits[""]().class_names == ["cat", "dog"]
