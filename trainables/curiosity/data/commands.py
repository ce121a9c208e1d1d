"""`replicate prepare scenes`."""

import logging
from pathlib import Path

from trainables.curiosity.data.pictures import Extractor
from trainables.curiosity.data.sources import prepare_scenes
from trainables.curiosity.scenes import SPLITS
from trainables.errors import needs_extra
from trainables.parquet import check_destination

log = logging.getLogger(__name__)


def scenes(
    source: Path,
    out: Path,
    /,
    *,
    tensors: Path | None = None,
    images: Path | None = None,
    splits: Path | None = None,
) -> None:
    """Prepare scenes for the curiosity agent.

    For the paper's exact data, clone github.com/horotat/curiosity as SOURCE, and name the folder
    data/ha_bbox_vggs of github.com/lgelderloos/curiosity with --tensors.

    Parameters
    ----------
    source
        The authors' repository or its data folder; Flickr30k Entities (a folder with Sentences
        and Annotations); or a Parquet file or folder with the columns image_id, object_id, word,
        features and, optionally, split.
    out
        The Parquet file to write.
    tensors
        The authors' feature tensors. Default: ha_bbox_vggs beside their other files.
    images
        Flickr30k's pictures. Default: SOURCE/flickr30k-images.
    splits
        For Flickr30k Entities, the folder with the authors' three split lists. Default: a split
        by a hash of the image id.
    """
    check_destination(out, "scenes")
    given = {"tensors": tensors, "images": images, "splits": splits}
    folders = {name: folder for name, folder in given.items() if folder}
    objects = prepare_scenes(source, out, folders, _load_vgg)
    prepared = objects.to_scenes()
    counts = ", ".join(f"{prepared.count(index)} {split}" for index, split in enumerate(SPLITS))
    log.info(
        f"Wrote {out}: {len(prepared.splits)} scenes ({counts}), {len(prepared.words)} objects, "
        f"{len(prepared.vocabulary)} words, {prepared.features.shape[1]} features; "
        f"data hash {prepared.content_hash()}"
    )
    if repeated := objects.labels.duplicated(["image_id", "word"]).sum():
        log.warning(f"{repeated} objects repeat a word of their scene, so it cannot pick them out.")


def _load_vgg() -> Extractor:
    with needs_extra("pictures"):
        from trainables.curiosity.data.vgg import Vgg16
    return Vgg16()
