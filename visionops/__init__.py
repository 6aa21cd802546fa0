"""Vision primitives and people detection, in Numba kernels for the CPU and for CUDA GPUs."""

from visionops import explore, plot
from visionops.detection.builtin import detect_people
from visionops.detection.detector import Detector
from visionops.detection.model_files import load_model, save_model
from visionops.evaluation import Evaluation, evaluate
from visionops.io.annotations import read_annotations
from visionops.io.primitives import fhog, hog, hog_blocks, resize
from visionops.ops.const import const
from visionops.ops.maskfeat import maskfeat_hog
from visionops.ops.memory import release_memory
from visionops.ops.minmax import minmax
from visionops.ops.nms import nms
from visionops.ops.pad import pad
from visionops.ops.softmax import log_softmax, softmax
from visionops.ops.transfer import to_device, to_host
from visionops.ops.windows import detect_windows, score_windows
from visionops.pipeline.items import Result
from visionops.pipeline.stream import detect_files
from visionops.structures.detections import Detections
from visionops.structures.examples import Example
from visionops.structures.model import Model
from visionops.structures.network import Layer, Network
from visionops.structures.network_model import NetworkModel
from visionops.structures.second_stage import SecondStage
from visionops.structures.spec import HogSpec
from visionops.training.job import train

__version__ = "0.1.0"

__all__ = [
    "Detections",
    "Detector",
    "Evaluation",
    "Example",
    "HogSpec",
    "Layer",
    "Model",
    "Network",
    "NetworkModel",
    "Result",
    "SecondStage",
    "const",
    "detect_files",
    "detect_people",
    "detect_windows",
    "evaluate",
    "explore",
    "fhog",
    "hog",
    "hog_blocks",
    "load_model",
    "log_softmax",
    "maskfeat_hog",
    "minmax",
    "nms",
    "pad",
    "plot",
    "read_annotations",
    "release_memory",
    "resize",
    "save_model",
    "score_windows",
    "softmax",
    "to_device",
    "to_host",
    "train",
]
