"""A run's state on disk, from which it can go on."""

import hashlib
import pickle
from collections.abc import Sequence
from pathlib import Path

import torch

from visionops.io.destinations import replacing
from visionops.structures.examples import Example
from visionops.training.torch_network import TorchNetwork


class Checkpoint:
    """A file that belongs to one data set and one set of options."""

    def __init__(self, path: Path, examples: Sequence[Example], options: object) -> None:
        digest = hashlib.sha256(repr(options).encode())
        for example in examples:  # by content, so that a data set may be moved
            boxes = example.boxes_xyxy.tolist(), example.ignore_xyxy.tolist()
            digest.update(repr((example.shape, *boxes, example.class_names)).encode())
        self.path, self._run = path, digest.hexdigest()

    def save(self, network: TorchNetwork, done: int) -> None:
        """The file is replaced only once it is complete."""
        with replacing(self.path) as file:
            torch.save({"run": self._run, "done": done, "network": network.state()}, file)

    def load(self, network: TorchNetwork) -> int:
        """Restore `network`, and return the steps that it has taken."""
        try:
            saved = torch.load(self.path, network.device, weights_only=True)
            if saved["run"] == self._run:
                network.restore(saved["network"])
                return int(saved["done"])
        except (EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError, pickle.UnpicklingError) as error:
            raise ValueError(f"{self.path} is damaged, or is not a checkpoint; use overwrite to start again") from error
        raise ValueError(f"{self.path} is from a run with other boxes or options; give the same ones to resume it")
