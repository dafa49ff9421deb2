import numpy as np
import pytest
import scipy.io
import tensorflow as tf
from PIL import Image, ImageOps

from keras_transformers.data import mask_folders
from keras_transformers.data.mask_augmentation import MaskAugmentation
from keras_transformers.data.mask_reading import open_data
from keras_transformers.data.masked_images import unpacked
from keras_transformers.data.problems import Problems
from keras_transformers.data.windows import Windows
from keras_transformers.errors import UserError
from tests.helpers import COLOURS, noise, write_picture

MASK = np.uint8([[0, 1, 2], [2, 1, 0]])
PAINTED = np.uint8([*COLOURS.values()])[MASK]
NAMES = "\n".join(COLOURS)


def write(root, masks, classes=None, class_file="classes.txt"):
    for index, mask in enumerate(masks if isinstance(masks, list) else [masks]):
        write_picture(root / "images" / f"{index}.jpg", noise(2, 3))
        write_picture(root / "masks" / f"{index}.png", mask)
    if classes:
        (root / class_file).write_text(classes, "utf-8-sig", newline="\r\n")
    return root


def read(root, split="train", ignore=None):
    examples = open_data(root, ignore).read(split)
    return examples, [unpacked(mask).numpy().tolist() for _, _, mask in examples.stream()]


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


@pytest.mark.parametrize(
    "mask",
    [
        MASK,
        MASK.astype("uint16"),
        with_palette(MASK, [*COLOURS.values()]),
        np.dstack([MASK] * 3),
        np.dstack([MASK, np.full_like(MASK, 255)]),
    ],
    ids=["grey", "16 bits", "palette", "grey as RGB", "alpha"],
)
def test_every_form_of_an_index_mask_gives_its_indices(tmp_path, mask):
    assert read(write(tmp_path, mask, NAMES))[1] == [MASK.tolist()]


@pytest.mark.parametrize(
    ("file", "heading", "row"),
    [
        ("class_dict.csv", "name,r,g,b\n", "{name}, {r}, {g}, {b}"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\n", "{name}:{r},{g},{b}::"),
        ("label_colors.txt", "", "{r} {g} {b}\t\t{name}"),
        ("classes.txt", "", "{name} {r} {g} {b}\n"),
    ],
)
def test_colour_masks_go_through_a_table(tmp_path, file, heading, row):
    rows = [row.format(name=f"{x} 1 thing", r=r, g=g, b=b) for x, (r, g, b) in COLOURS.items()]
    shrunk = with_palette(2 - MASK, [*COLOURS.values()][::-1])
    examples, masks = read(
        write(tmp_path, [PAINTED, shrunk, MASK], heading + "\n".join(rows), file)
    )
    assert masks == [MASK.tolist()] * 3 and examples.class_names[2] == "red 1 thing"


@pytest.mark.parametrize(
    ("classes", "values", "ignore", "names", "ids", "labels"),
    [
        ("a\nb", [0, 1, 2], None, "a b", [0, 1], [0, 1, 255]),
        ("a\nb\nUnlabelled", [0, 1, 2], None, "a b", [0, 1], [0, 1, 255]),
        ("a\nb\nvoid", [0, 1, 2], 255, "a b void", [0, 1, 2], [0, 1, 2]),
        ("a\nb", [0, 1, 255], None, "a b", [0, 1], [0, 1, 255]),
        ("a\nb", [0, 1, 99], 99, "a b", [0, 1], [0, 1, 255]),
        ("a\nb\nc", [0, 1, 2], 0, "b c", [1, 2], [255, 0, 1]),
        ("a\nb", [0, 255, 0], None, "a b", [0, 255], [0, 1, 0]),
        (None, [0, 255, 0], None, "0 255", [0, 255], [0, 1, 0]),
        (None, [4, 9, 255], None, "4 9", [4, 9], [0, 1, 255]),
        (None, [0, 128, 255], None, "0 128 255", [0, 128, 255], [0, 1, 2]),
        (None, [0, 128, 255], 128, "0 255", [0, 255], [0, 255, 1]),
        ("Pixel Value, Class\n0, a\n1, 1", [0, 1, 1], None, "a 1", [0, 1], [0, 1, 1]),
        ("name,r,g,b,id\na,9,9,9,1\nb,8,8,8,0", [0, 1, 1], None, "b a", [0, 1], [0, 1, 1]),
        ("7 a\n3 b", [3, 7, 255], None, "b a", [3, 7], [0, 1, 255]),
        ("id,name\n0,a\n5,b", [0, 5, 5], None, "a b", [0, 5], [0, 1, 1]),
        ("__ignore__\na\nb", [0, 1, 1], None, "a b", [0, 1], [0, 1, 1]),
    ],
)
def test_which_values_are_classes(tmp_path, classes, values, ignore, names, ids, labels):
    examples, masks = read(write(tmp_path, np.uint8([values] * 2), classes), ignore=ignore)
    assert (examples.class_names, list(examples.class_ids)) == (names.split(), ids)
    assert masks == [[labels] * 2]


@pytest.mark.parametrize(
    ("mask", "classes", "message"),
    [
        (MASK * 4, "a\nb\nc", r"0.png holds the value 4, 8, which is out of range.*data.ignore"),
        (MASK + 1, "a\nb\nc", "hold 3 and never 0"),
        (MASK + 1, "a\nb\nvoid", "holds the value 3"),
        (MASK.T, NAMES, r"0.png is 2x3 pixels, and its image, .*0.jpg, is 3x2"),
        (PAINTED, NAMES, r"0.png is a colour mask.*\(40, 40, 200\).*no colour table"),
        (PAINTED, "a 40 40 200\nb 1 2 3", r"\(40, 200, 40\).*not in the colour table"),
        (
            with_palette(2 - MASK, [*COLOURS.values()][::-1]),
            "a 40 40 200\nb 1 2 3",
            "not in the col",
        ),
        ([MASK % 2, MASK % 2 * 255], None, "no mask has both"),
        (MASK * 0, None, "There must be 2 to 255"),
        (MASK * 0 + 255, NAMES, "every pixel .* is ignored"),
    ],
)
def test_bad_masks_are_refused_with_the_cause(tmp_path, mask, classes, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path, mask, classes))


def test_bad_files_are_named(tmp_path):
    path = write(tmp_path, MASK) / "masks/0.png"
    Image.fromarray(MASK).save(path, "JPEG")
    with pytest.raises(UserError, match=r"0.png is a JPEG"):
        read(tmp_path)
    path.write_bytes(b"no picture")
    with pytest.raises(UserError, match=r"0.png is damaged"):
        read(tmp_path)
    path.rename(path.with_name("1.png"))
    with pytest.raises(UserError, match=r"no image for .*1.png"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{split}/{n}.jpg", "{split}annot/{n}.png"),
        ("road_segmentation/images/{split}/{n}.JPG", "road_segmentation/labels/{split}/{n}.png"),
        ("{split}/images/{n}.png", "{split}/masks/{n}_mask.png"),
        ("{split}/{n}.jpg", "{split}/{n}_mask.png"),
        ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png"),
        ("{split}/{n}.png", "{split}_labels/{n}_L.png"),
        ("img_dir/{split}/clip{n}/a b.jpg", "ann_dir/{split}/clip{n}/a b.png"),
    ],
)
def test_layouts_pair_images_whose_names_recur(tmp_path, image, mask):
    expected = {}
    for split in ("train", "val"):
        for n in (1, 11, 12):
            paths = [tmp_path / form.format(split=split, n=n) for form in (image, mask)]
            expected[write_picture(paths[0], noise(2, 3))] = write_picture(paths[1], MASK)
        if "{n}.jpg" in image:
            (tmp_path / f"{split}.txt").write_text("1\n11\n12")
    found = mask_folders.find(tmp_path, Problems(tmp_path))
    assert found.masks == expected
    assert {name: len(paths) for name, paths in found.splits.items()} == {"train": 3, "val": 3}


def test_lists_give_the_splits_and_all_splits_give_the_classes(tmp_path):
    write(tmp_path, [MASK % 2, MASK % 2, MASK])
    (tmp_path / "train.txt").write_text("/else/images/0.jpg /else/masks/0.png\r\n1\n")
    (tmp_path / "val.txt").write_text("images\\2.jpg")
    examples, _ = read(tmp_path)
    assert len(examples) == 2 and examples.class_names == ["0", "1", "2"]
    assert read(tmp_path, None)[0].example_names() == ["images/2.jpg"]
    (tmp_path / "val.txt").write_text("2\n1")
    with pytest.raises(UserError, match=r"1.jpg' both for training and in val.txt"):
        read(tmp_path)
    (tmp_path / "val.txt").write_text("2\n3")
    with pytest.raises(UserError, match=r"val.txt lists '3', which has no mask"):
        read(tmp_path)


def test_cityscapes_raw_ids_become_training_ids(tmp_path):
    write_picture(tmp_path / "leftImg8bit/val/ulm/ulm_0_1_leftImg8bit.png", noise(2, 3))
    stem = tmp_path / "gtFine/val/ulm/ulm_0_1_gtFine"
    write_picture(stem.with_name(f"{stem.name}_labelIds.png"), np.uint8([[0, 7, 9], [26, 33, 29]]))
    write_picture(stem.with_name(f"{stem.name}_color.png"), PAINTED)
    examples, masks = read(tmp_path, None)
    assert masks == [[[255, 0, 255], [13, 18, 255]]]
    assert examples.class_names[13] == "car" and list(examples.class_ids) == [*range(19)]


@pytest.mark.parametrize("form", ["mat", "png"])
def test_pascal_context_comes_before_the_voc_that_it_is_added_to(tmp_path, form):
    root, labels = tmp_path / "VOC2010", [[0, 1, 0], [37, 59, 14]]
    write_picture(root / "JPEGImages/2008_000002.jpg", noise(2, 3))
    write_picture(root / "SegmentationClass/2008_000002.png", MASK)
    (root / "ImageSets/Main").mkdir(parents=True)
    (root / "ImageSets/Main/val.txt").write_text("2008_000002\n")
    if form == "png":
        write_picture(root / "SegmentationClassContext/2008_000002.png", np.uint8(labels))
    else:
        (tmp_path / "trainval").mkdir()
        raw = np.uint16([[1, 2, 459], [284, 458, 59]])
        scipy.io.savemat(tmp_path / "trainval/2008_000002.mat", {"LabelMap": raw})
    examples, masks = read(tmp_path, "val")
    assert masks == [labels] and len(examples.class_names) == 60
    assert [examples.class_names[x] for x in labels[1]] == ["person", "wood", "car"]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_mask_drawn_before_or_after_a_rotation_ends_upright(tmp_path, orientation):
    stored, exif = Image.fromarray(np.uint8([[0, 1, 2], [2, 2, 1]])), Image.Exif()
    exif[0x0112] = orientation
    tagged = write_picture(tmp_path / "tagged.png", stored, exif=exif)
    upright = np.array(ImageOps.exif_transpose(Image.open(tagged)))
    root = write(tmp_path / "data", [stored, upright, Image.open(tagged)], NAMES)
    for index in range(3):
        write_picture(root / f"images/{index}.jpg", noise(2, 3), exif=exif)
    assert read(root)[1] == [upright.tolist()] * 3


def crops(mask, count, **options):
    windows = Windows(size=(24, 32), stride=(8, 8), short_side=30, long_side=90, mean=0, std=1)
    pixels, apply = np.eye(3, dtype="uint8")[mask] * 255, MaskAugmentation(**options).apply
    crop = tf.function(lambda seed: apply(pixels, tf.constant(mask), windows, seed))
    return [[x.numpy() for x in crop(tf.constant([seed, 0]))] for seed in range(count)]


def test_augmentation_keeps_masks_on_their_pixels_and_pads_with_ignored_zeros():
    mask = (
        np.random.default_rng(0).integers(3, size=(4, 6), dtype="uint8").repeat(15, 0).repeat(15, 1)
    )
    found = crops(mask, 40, colour_jitter=False)
    for image, labels in found:
        kept = labels != 255
        # Where four blocks meet, a pixel may have only a quarter of its own block's colour.
        is_clear = image.max(-1) > 0.76
        np.testing.assert_array_equal(image.argmax(-1)[is_clear], labels[is_clear])
        assert is_clear.sum() > 0.7 * kept.sum() and not image[~kept].any()
    assert 0 < sum((labels == 255).any() for _, labels in found) < 20
    jittered = [not np.array_equal(a[0], b[0]) for a, b in zip(found, crops(mask, 40), strict=True)]
    assert 30 < sum(jittered) < 40


def test_a_crop_of_mostly_one_class_is_drawn_again():
    mask = np.zeros((30, 90), "uint8")
    mask[:, 45:] = 1
    even = [
        sum(
            0.25 <= labels.mean() <= 0.75 for _, labels in crops(mask, 40, scales=(1, 1), **options)
        )
        for options in ({}, {"largest_class": 1})
    ]
    assert even[0] > 35 and even[1] < 20
