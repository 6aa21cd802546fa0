"""What the dispatch layer calls. `visionops.cuda.backend` has the same names with the same arguments."""

from visionops.cpu.const import all_whole, const, fill
from visionops.cpu.copy import copy, download, packed, temporary
from visionops.cpu.hog.blocks import BUDGET, hog_blocks
from visionops.cpu.hog.cell_blocks import cell_blocks
from visionops.cpu.hog.cells import cell_histograms
from visionops.cpu.hog.felzenszwalb import fhog
from visionops.cpu.hog.unit_cells import unit_cells
from visionops.cpu.hog.votes import pixel_votes
from visionops.cpu.minmax import minmax
from visionops.cpu.network.crops import cut_crops
from visionops.cpu.network.second_stage import crop_outputs
from visionops.cpu.pad import pad
from visionops.cpu.resize import resize
from visionops.cpu.scan import scan
from visionops.cpu.softmax import softmax
from visionops.cpu.stretch import converted
from visionops.cpu.suppression import nms
from visionops.cpu.windows import detect_windows, score_windows

__all__ = [
    "BUDGET",
    "all_whole",
    "cell_blocks",
    "cell_histograms",
    "const",
    "converted",
    "copy",
    "crop_outputs",
    "cut_crops",
    "detect_windows",
    "download",
    "fhog",
    "fill",
    "hog_blocks",
    "minmax",
    "nms",
    "packed",
    "pad",
    "pixel_votes",
    "resize",
    "scan",
    "score_windows",
    "softmax",
    "temporary",
    "unit_cells",
]
