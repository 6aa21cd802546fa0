"""Export OpenCV's default people weights as the built-in model `opencv-people`.

Needs an OpenCV 4 wheel, since the main wheel of OpenCV 5 has no HOG.
"""

from pathlib import Path

import cv2
import numpy as np

TARGET = Path(__file__).parents[1] / "visionops" / "detection" / "models" / "opencv-people.npy"

if __name__ == "__main__":
    vector = np.asarray(cv2.HOGDescriptor_getDefaultPeopleDetector(), "<f4").ravel()
    np.save(TARGET, vector)
    print(f"wrote {vector.size} values from OpenCV {cv2.__version__} to {TARGET}")
