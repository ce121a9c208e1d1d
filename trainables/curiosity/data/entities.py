"""The paper's word for each object, from the Flickr30k Entities annotations.

docs/scenes.md states the recipe. It follows what the published data shows, where that differs
from the paper's description.
"""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
from rich.progress import track

from trainables.curiosity.data.objects import LABELS, assign_splits
from trainables.errors import InputError
from trainables.files import read_text

# The published data lacks the phrases that follow a bare "#", such as shirt numbers.
PHRASE = re.compile(r"(?<!# )\[/EN#(\d+)/\S+ ([^\]]*)\]")
# fmt: off
NOT_NAMES = frozenset({
    "a", "an", "the", "his", "her", "their",
    "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten",
    "blue", "red", "yellow", "black", "white", "orange", "green", "purple", "pink",
    "gold", "silver",
})
# fmt: on

Box = tuple[int, ...]  # xmin, ymin, xmax, ymax; from 1, and inclusive


def read_entities(folder: Path, splits: Mapping[str, str] | None) -> pd.DataFrame:
    """The columns LABELS and `box`. With `splits`, only their images, in their order."""
    found = {path.stem for path in (folder / "Sentences").glob("[!.]*.txt")}
    images = sorted(found) if splits is None else [image for image in splits if image in found]
    rows = []
    for image in track(images, "Reading annotations", transient=True):
        words = _name_chains(read_text(folder / "Sentences" / f"{image}.txt"))
        boxes = _single_boxes(folder / "Annotations" / f"{image}.xml")
        objects = [
            (image, chain, word, boxes[chain]) for chain, word in words.items() if chain in boxes
        ]
        if len(objects) >= 2:
            rows += objects
    if not rows:
        raise InputError(f"{folder} has no image with two usable objects.")
    table = pd.DataFrame(rows, columns=[*LABELS[:3], "box"])
    return table.assign(split=table["image_id"].map(splits or assign_splits(table["image_id"])))


def _name_chains(captions: str) -> dict[str, str]:
    """Each coreference chain's most frequent token, unless it ties or an earlier chain has it."""
    tokens: dict[str, Counter[str]] = {}
    for chain, phrase in PHRASE.findall(captions):
        counts = tokens.setdefault(chain, Counter())
        counts.update(token for token in phrase.lower().split() if token not in NOT_NAMES)
    owners: dict[str, str] = {}
    for chain, counts in tokens.items():
        top = counts.most_common(2)
        if len(top) == 1 or (top and top[0][1] > top[1][1]):
            owners.setdefault(top[0][0], chain)
    return {chain: word for word, chain in owners.items()}


def _single_boxes(path: Path) -> dict[str, Box]:
    boxes: dict[str, list[Box]] = {}
    try:
        for element in ElementTree.parse(path).iter("object"):
            if (corners := element.find("bndbox")) is None:
                continue
            box = tuple(
                int(corners.findtext(edge, "")) for edge in ("xmin", "ymin", "xmax", "ymax")
            )
            # Chains that start in one element share its list, so a further box drops them all.
            shared = [box]
            for name in element.iter("name"):
                if (of_chain := boxes.setdefault(name.text or "", shared)) is not shared:
                    of_chain.append(box)
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise InputError(f"cannot read the boxes in {path}: {error}") from error
    return {chain: of_chain[0] for chain, of_chain in boxes.items() if len(of_chain) == 1}
