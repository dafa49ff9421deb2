"""The public data sets whose classes are not listed among their files."""

import dataclasses
import re

from keras_transformers.data.mask_classes import MaskClasses
from keras_transformers.losses.pixel_loss import IGNORED

VOC = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse
motorbike person pottedplant sheep sofa train tvmonitor"""

# The ids that are scored, of the 34 in Cityscapes' masks. Their order gives the training ids.
CITYSCAPES = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole"},
    **{19: "traffic light", 20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky"},
    **{24: "person", 25: "rider", 26: "car", 27: "truck", 28: "bus", 31: "train"},
    **{32: "motorcycle", 33: "bicycle"},
}

# The 59 most frequent of Pascal Context's 459 classes, with their ids. The rest are background.
CONTEXT = """0 background 2 aeroplane 9 bag 18 bed 19 bedclothes 22 bench 23 bicycle 25 bird 31 boat
33 book 34 bottle 44 building 45 bus 46 cabinet 59 car 65 cat 68 ceiling 72 chair 80 cloth
85 computer 98 cow 104 cup 105 curtain 113 dog 115 door 144 fence 158 floor 159 flower 162 food
187 grass 189 ground 207 horse 220 keyboard 232 light 258 motorbike 259 mountain 260 mouse
284 person 295 plate 296 platform 308 pottedplant 324 road 326 rock 347 sheep 349 shelves
354 sidewalk 355 sign 360 sky 366 snow 368 sofa 397 table 415 track 416 train 420 tree 424 truck
427 tvmonitor 440 wall 445 water 454 window 458 wood"""
CONTEXT_NAMES = {int(id): name for id, name in re.findall(r"(\d+) (\w+)", CONTEXT)}


@dataclasses.dataclass(frozen=True)
class Layout:
    """Regular expressions for the ends of paths. The first group of two is the example's name.

    Attributes:
        lists: The folders whose text files list the splits, best first.
    """

    masks: str
    images: str
    classes: MaskClasses
    lists: tuple[str, ...] = ()
    yields_to_a_class_file: bool = False


IN_JPEG_IMAGES = r"/JPEGImages/(?:.+/)?([^/]+)\.\w+"
# The first that fits counts. Pascal Context is an addition to a copy of VOC.
LAYOUTS = [
    Layout(
        r"/([^/]+)_gtFine_labelIds\.png",
        r"/([^/]+)_leftImg8bit\.\w+",
        MaskClasses("Cityscapes", CITYSCAPES, void={*range(34)} - {*CITYSCAPES}, ids=range(19)),
    ),
    Layout(
        r"/SegmentationClassContext/([^/]+)\.png",
        IN_JPEG_IMAGES,
        MaskClasses("Pascal Context", dict(enumerate(CONTEXT_NAMES.values())), void=[IGNORED]),
        lists=("ImageSets/SegmentationContext", "ImageSets/Main"),
    ),
    Layout(
        r"/trainval/(\d{4}_\d{6})\.mat",
        IN_JPEG_IMAGES,
        MaskClasses("Pascal Context", CONTEXT_NAMES, rest=0, ids=range(60)),
        lists=("ImageSets/Main",),
    ),
    Layout(
        r"/SegmentationClass(?:PNG)?/(?:.+/)?([^/]+)\.png",
        IN_JPEG_IMAGES,
        MaskClasses("Pascal VOC", dict(enumerate(VOC.split())), void=[IGNORED]),
        lists=("ImageSets/Segmentation",),
        yields_to_a_class_file=True,
    ),
]
