"""The rules of reading that a run can have switched off, so that its items never change under its weights."""

from enum import StrEnum, auto


class Rule(StrEnum):
    """A step that the readers take, and that no data option controls.

    Data is read with every rule unless a run's stored `Reading.rules` switches one off. Only `store/migrations.py`
    ever does that.
    """

    # Which files of a folder are items
    SKIP_MASK_FILES = auto()  # what a segmentation left beside the images is a mask, or is skipped
    SKIP_THUMBNAILS = auto()
    READ_OTHER_JPEGS = auto()  # .jfif, .jpe and the like

    # Pixels
    KEEP_DEEP_PNGS = auto()  # all 16 bits of a colour PNG, and not just the upper 8
    CLIP_HOT_PIXELS = auto()  # before an image is resized
    KEEP_INTEGER_RANGE = auto()  # the run's range holds for later data, however far that lies outside it
    PAD_WITHOUT_RESAMPLING = auto()  # a crop that keeps its size keeps its very pixels
    RECORD_STRETCHED_SCALE = auto()  # of images of one size, so that measurements are in the files' own pixels

    # Masks
    BINARISE_MASKS = auto()  # before they are resized, so that a dim label counts as much as a bright one
    MASK_BY_STORED_VALUES = auto()  # and not by how bright the file looks

    # Large folders
    LEAVE_LARGE_FOLDERS_ON_DISK = auto()
    DIGEST_FILES = auto()  # so that even a folder on the disk is known by all its images, and not by a sample

    # Tables and containers
    JUDGE_HEADER = auto()  # a first row of numbers that looks like wavelengths or times is a header
    REFUSE_JOIN_BY_ORDER = auto()  # of a table to items that have names, unless the user asks for it
    REFUSE_HDF5_FRAMES = auto()  # a DataFrame that pandas saved as HDF5

    # Labels, groups and the split
    READ_CLASS_NAMES = auto()  # from an array such as y_names
    MERGE_LABEL_SPELLINGS = auto()  # "Control" and "control " are one class
    MERGE_METADATA_SPELLINGS = auto()  # likewise for groups, and for labels from --metadata
    KEEP_COPIES_TOGETHER = auto()  # on one side of the default split
