"""Export OpenCV's two people detectors, which visionops ships.

Needs an OpenCV 4 wheel, since the main wheel of OpenCV 5 has no HOG.
"""

from pathlib import Path

import cv2
import numpy as np

FOLDER = Path(__file__).parents[1] / "visionops" / "detection" / "models"
VECTORS = {"people": cv2.HOGDescriptor_getDefaultPeopleDetector, "daimler": cv2.HOGDescriptor_getDaimlerPeopleDetector}

if __name__ == "__main__":
    for name, get in VECTORS.items():
        vector, target = np.asarray(get(), "<f4").ravel(), FOLDER / f"opencv-{name}.npy"
        np.save(target, vector)
        print(f"wrote {vector.size} values from OpenCV {cv2.__version__} to {target}")
