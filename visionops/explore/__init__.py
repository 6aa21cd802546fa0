"""Sliders and inline video for Jupyter: the ``jupyter`` extra."""

from visionops.explore.playback import video
from visionops.explore.views import detector, hog

__all__ = ["detector", "hog", "video"]
