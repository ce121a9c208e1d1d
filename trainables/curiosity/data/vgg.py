"""VGG-16's fc7 after ReLU, through timm."""

from collections.abc import Sequence

import numpy as np
import timm
import torch
from PIL import Image

from trainables.curiosity.data.objects import Features

WEIGHTS = "vgg16.tv_in1k"
SIDE = 224


class Vgg16:
    """Turns crops of pictures into VGG-16 features."""

    def __init__(self) -> None:
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._network = timm.create_model(WEIGHTS, pretrained=True, num_classes=0)
        self._network.eval().to(self._device)
        self._mean = torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN, device=self._device)
        self._deviation = torch.tensor(timm.data.IMAGENET_DEFAULT_STD, device=self._device)

    def __call__(self, crops: Sequence[Image.Image]) -> Features:
        pixels = np.array([crop.resize((SIDE, SIDE), Image.Resampling.BILINEAR) for crop in crops])
        normalised = (
            torch.from_numpy(pixels).to(self._device) / 255 - self._mean
        ) / self._deviation
        with torch.inference_mode():
            features: Features = self._network(normalised.permute(0, 3, 1, 2)).cpu().numpy()
        return features
