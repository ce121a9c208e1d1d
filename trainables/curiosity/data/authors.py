"""Reads the files that Gelderloos et al. published, without running any code in them."""

import json
import pickle
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from rich.progress import track

from trainables.curiosity.data.objects import LABELS, Features, Objects, check_labels
from trainables.curiosity.scenes import SPLITS
from trainables.errors import InputError, list_problems
from trainables.files import read_text

WORDS_FILE = "dict_words_boxes.json"
ROWS_FILE = "ha_vgg_indices.json"
TENSORS_FOLDER = "ha_bbox_vggs"


class _DataOnlyUnpickler(pickle.Unpickler):
    """Reads a pickle without letting it run code."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def read_splits(folder: Path) -> dict[str, str]:
    """Each image's split, in the authors' order. Their .txt files are pickled lists."""
    splits: dict[str, str] = {}
    for split in SPLITS:
        path = folder / f"{split}_data.txt"
        try:
            with path.open("rb") as file:
                images = _DataOnlyUnpickler(file).load()
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise InputError(f"{path} is not the authors' list of image ids: {error}") from error
        if not isinstance(images, list) or not all(isinstance(image, str) for image in images):
            raise InputError(f"{path} is not the authors' list of image ids.")
        for image in images:
            if splits.setdefault(image, split) != split:
                raise InputError(f"image {image!r} is listed for both {splits[image]} and {split}.")
    return splits


def read_authors(folder: Path, tensors: Path) -> Objects:
    splits = read_splits(folder)
    words, rows = _read_json(folder / WORDS_FILE), _read_json(folder / ROWS_FILE)
    try:
        table = [
            (image, name, entry["word"], split, int(rows[image][name][0]))
            for image, split in splits.items()
            for name, entry in words[image].items()
        ]
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{WORDS_FILE} and {ROWS_FILE} in {folder} do not cover every listed image: {error!r}"
        ) from error
    labels = pd.DataFrame(table, columns=[*LABELS, "row"])
    check_labels(labels)
    if missing := [f"{image}.pt" for image in splits if not (tensors / f"{image}.pt").is_file()]:
        raise list_problems(
            f"{tensors} lacks these tensors. Name the folder {TENSORS_FOLDER} with --tensors.",
            missing,
        )

    images = labels.groupby("image_id", sort=False)["row"]
    features = [
        _read_rows(tensors / f"{image}.pt", rows.to_numpy())
        for image, rows in track(images, "Reading tensors", transient=True)
    ]
    if len({block.shape[1] for block in features}) > 1:
        raise InputError(f"the tensors in {tensors} differ in width.")
    return Objects(labels[LABELS], np.concatenate(features), "authors")


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error


def _read_rows(path: Path, rows: np.ndarray) -> Features:
    import torch

    try:
        tensor = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # PyTorch's own message would advise loading it unsafely
        raise InputError(f"{path} is damaged, or holds more than a tensor.") from error
    if not isinstance(tensor, torch.Tensor) or tensor.ndim != 2:
        raise InputError(f"{path} does not hold a matrix of boxes × features.")
    if not 0 <= rows.min() <= rows.max() < len(tensor):
        raise InputError(
            f"{path} has {len(tensor)} rows, and {ROWS_FILE} asks for {rows.tolist()}."
        )
    features: Features = tensor.detach().float().numpy()[rows]
    return features
