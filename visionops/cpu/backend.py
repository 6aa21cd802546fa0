"""What the dispatch layer calls. `visionops.cuda.backend` has the same names with the same arguments."""

from visionops.cpu.const import all_whole, const, fill
from visionops.cpu.copy import copy
from visionops.cpu.hog import BUDGET, hog_blocks
from visionops.cpu.minmax import minmax
from visionops.cpu.pad import pad
from visionops.cpu.resize import resize
from visionops.cpu.scan import scan
from visionops.cpu.softmax import softmax
from visionops.cpu.windows import detect_windows, score_windows

__all__ = [
    "BUDGET",
    "all_whole",
    "const",
    "copy",
    "detect_windows",
    "fill",
    "hog_blocks",
    "minmax",
    "pad",
    "resize",
    "scan",
    "score_windows",
    "softmax",
]
