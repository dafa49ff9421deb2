"""The largest inputs that are accepted. docs/data.md lists them."""

# Just below where TensorFlow's JPEG decoder stops, and where Pillow does.
MOST_PIXELS = 178_000_000
# JPEG's own. A longer sliver has few pixels, yet resizing it takes gigabytes.
LONGEST_SIDE = 65_535
LONGEST_LINE = 1_000_000
# Every image's objects are padded to the fullest one's.
MOST_BOXES = 10_000
# COCO's largest file has 470 MB.
LARGEST_JSON = 8 * 10**9
LARGEST_TEXT_FILE = 10**9
MOST_YAML_VALUES = 10**6
