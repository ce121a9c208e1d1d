"""Features for boxes in pictures, cached by picture so that an interrupted job goes on."""

import hashlib
import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from rich.console import Console
from rich.progress import track

from trainables.curiosity.data.entities import Box
from trainables.curiosity.data.objects import Features
from trainables.errors import InputError, list_problems
from trainables.files import write_whole

Extractor = Callable[[Sequence[Image.Image]], Features]

PICTURES_BETWEEN_LINES = 100


def check_pictures(objects: pd.DataFrame, folder: Path) -> None:
    names = [f"{image}.jpg" for image in objects["image_id"].unique()]
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise list_problems(
            f"{folder} lacks these pictures. Name their folder with --images.", missing
        )


def extract_features(
    objects: pd.DataFrame, folder: Path, cache: Path, extract: Extractor
) -> Features:
    console, pictures = Console(), objects.groupby("image_id", sort=False)["box"]
    features = []
    for image, boxes in track(pictures, "Computing features", console=console, transient=True):
        features.append(_features_of(folder / f"{image}.jpg", boxes.tolist(), cache, extract))
        if not console.is_interactive and len(features) % PICTURES_BETWEEN_LINES == 0:
            console.print(f"{len(features)}/{len(pictures)} pictures")
    return np.concatenate(features)


def _features_of(path: Path, boxes: list[Box], cache: Path, extract: Extractor) -> Features:
    content = path.read_bytes()
    cached = cache / f"{hashlib.sha256(content + repr(boxes).encode()).hexdigest()[:32]}.npy"
    if not cached.exists():
        try:
            picture = Image.open(io.BytesIO(content)).convert("RGB")
        except OSError as error:
            raise InputError(f"{path} is not a readable picture.") from error
        # Annotated boxes can pass the edge by a pixel or so; more means a resized picture.
        if any(box[2] > picture.width + 2 or box[3] > picture.height + 2 for box in boxes):
            raise InputError(
                f"{path} is {picture.width}×{picture.height}, smaller than its boxes. "
                "The pictures must have their original size."
            )
        crops = [picture.crop((left - 1, top - 1, right, low)) for left, top, right, low in boxes]
        buffer = io.BytesIO()
        np.save(buffer, extract(crops))
        write_whole(cached, buffer.getvalue())
    features: Features = np.load(cached)
    return features
