"""What the dispatch layer calls. `visionops.cuda.backend` has the same names with the same arguments."""

from visionops.cpu.copy import copy
from visionops.cpu.hog import BUDGET, hog_blocks
from visionops.cpu.resize import resize
from visionops.cpu.scan import scan
from visionops.cpu.windows import detect_windows, score_windows

__all__ = ["BUDGET", "copy", "detect_windows", "hog_blocks", "resize", "scan", "score_windows"]
