"""What the dispatch layer calls. `visionops.cpu.backend` has the same names with the same arguments."""

from visionops.cuda.const import all_whole, const, fill
from visionops.cuda.copy import copy, download, packed, temporary
from visionops.cuda.hog.blocks import BUDGET, hog_blocks
from visionops.cuda.hog.cell_blocks import cell_blocks
from visionops.cuda.hog.cells import cell_histograms
from visionops.cuda.hog.felzenszwalb import fhog
from visionops.cuda.hog.unit_cells import unit_cells
from visionops.cuda.hog.votes import pixel_votes
from visionops.cuda.minmax import minmax
from visionops.cuda.network.crops import cut_crops
from visionops.cuda.network.second_stage import crop_outputs
from visionops.cuda.pad import pad
from visionops.cuda.pixels import converted
from visionops.cuda.resize import resize
from visionops.cuda.scan import scan
from visionops.cuda.softmax import softmax
from visionops.cuda.suppression import nms
from visionops.cuda.windows import detect_windows, score_windows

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
