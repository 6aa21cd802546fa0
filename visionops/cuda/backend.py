"""What the dispatch layer calls. `visionops.cpu.backend` has the same names with the same arguments."""

from visionops.cuda.copy import copy
from visionops.cuda.hog import BUDGET, hog_blocks
from visionops.cuda.resize import resize
from visionops.cuda.scan import scan
from visionops.cuda.windows import detect_windows, score_windows

__all__ = ["BUDGET", "copy", "detect_windows", "hog_blocks", "resize", "scan", "score_windows"]
