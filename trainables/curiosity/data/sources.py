"""Tells which kind of source `prepare scenes` was given, and prepares it."""

import logging
import shutil
from collections.abc import Callable
from pathlib import Path

from trainables.curiosity.data import authors, entities, pictures
from trainables.curiosity.data.objects import LABELS, Objects, check_labels
from trainables.curiosity.data.scenes_file import write_scenes
from trainables.curiosity.data.table import read_objects
from trainables.errors import InputError

LAYOUTS = (
    f"SOURCE is the authors' data folder (with {authors.WORDS_FILE}), Flickr30k Entities (with "
    "Sentences and Annotations), or a Parquet file or a folder of them."
)

log = logging.getLogger(__name__)


def prepare_scenes(
    source: Path,
    out: Path,
    folders: dict[str, Path],
    make_extractor: Callable[[], pictures.Extractor],
) -> Objects:
    """`folders` holds those of --tensors, --images and --splits that were given."""
    if not source.exists():
        raise InputError(f"{source} does not exist. {LAYOUTS}")
    cache = out.with_name(f".{out.name}.features")
    if (source / "data" / authors.WORDS_FILE).exists():
        source /= "data"

    if (source / authors.WORDS_FILE).exists():
        _allow(folders, "tensors")
        objects = authors.read_authors(
            source, folders.get("tensors", source / authors.TENSORS_FOLDER)
        )
    elif (source / "Sentences").is_dir():
        _allow(folders, "images", "splits")
        splits = authors.read_splits(folders["splits"]) if "splits" in folders else None
        table = entities.read_entities(source, splits)
        n_images, n_words = table["image_id"].nunique(), table["word"].nunique()
        log.info(f"{n_images} images, {n_words} words, {len(table)} pairs")
        check_labels(table)
        images = folders.get("images", source / "flickr30k-images")
        pictures.check_pictures(table, images)
        features = pictures.extract_features(table, images, cache, make_extractor())
        objects = Objects(table[LABELS], features, "flickr30k")
    else:
        _allow(folders)
        files = _table_files(source) if source.is_dir() else [source]
        if source.resolve() in (out.resolve(), out.resolve().parent):
            raise InputError(f"{out} would be among the source's files. Write it elsewhere.")
        if not files:
            raise InputError(f"{source} holds no scenes. {LAYOUTS}")
        objects = read_objects(files, "table")

    write_scenes(out, objects)
    shutil.rmtree(cache, ignore_errors=True)
    return objects


def _table_files(folder: Path) -> list[Path]:
    """List a folder's Parquet files, and those of its partitions, such as split=train/."""
    files = sorted(folder.glob("[!._]*.parquet"))
    return files + [
        file for part in sorted(folder.glob("[!._]*=*/")) for file in _table_files(part)
    ]


def _allow(folders: dict[str, Path], *names: str) -> None:
    if unused := [name for name in folders if name not in names]:
        raise InputError(f"--{unused[0]} does not apply to this kind of SOURCE.")
