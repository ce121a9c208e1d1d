"""The `replicate prepare` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from replicate import console
from wordlearn_io.errors import InputError

if TYPE_CHECKING:
    from trainables.curiosity.data.pictures import Extractor
    from trainables.nmf.corpus import Corpus

INSTALL = {
    "speech": "pip install -c constraints.txt -e '.[speech]'",
    "synthesis": "pip install -c constraints.txt -e '.[synthesis]'",
    "pictures": "make .venv-pictures, and use .venv-pictures/bin/replicate for this command",
}

app = App(name="prepare", help="Turn raw material into a data set for --data.")


@app.command
def speech(source: Path, out: Path, /, *, speaker: str | None = None) -> None:
    """Prepare WAV or FLAC recordings for the NMF learner.

    Parameters
    ----------
    source
        A folder with one folder a keyword; a CSV manifest (path, keyword; optional speaker,
        split); or a folder of Free Spoken Digit Dataset files.
    out
        The Parquet file to write.
    speaker
        Keep this speaker's recordings alone.
    """
    from trainables.nmf.data.sources import find_recordings
    from trainables.parquet import check_destination

    check_destination(out, "speech")
    recordings = find_recordings(source, speaker)
    with _needs_extra("speech"):
        from trainables.nmf.data.recordings import corpus_from_recordings
    corpus, rate = corpus_from_recordings(recordings)
    _save_corpus(out, corpus)
    console.out.print(f"Analysed at {rate} Hz: the lowest rate among the recordings, up to 16000.")


@app.command
def synthetic_speech(out: Path, /) -> None:
    """Rebuild the built-in corpus with the Piper speech synthesiser.

    Parameters
    ----------
    out
        The Parquet file to write.
    """
    from trainables.parquet import check_destination

    check_destination(out, "speech")
    with _needs_extra("synthesis"):
        from trainables.nmf.data.synthesis import synthesise_corpus
    _save_corpus(out, synthesise_corpus())


@app.command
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
    from trainables.curiosity.data.sources import prepare_scenes
    from trainables.curiosity.scenes import SPLITS
    from trainables.parquet import check_destination

    check_destination(out, "scenes")
    given = {"tensors": tensors, "images": images, "splits": splits}
    folders = {name: folder for name, folder in given.items() if folder}
    objects = prepare_scenes(source, out, folders, console.out.print, _load_vgg)
    prepared = objects.to_scenes()
    counts = ", ".join(f"{prepared.count(index)} {split}" for index, split in enumerate(SPLITS))
    console.out.print(
        f"Wrote {out}: {len(prepared.splits)} scenes ({counts}), {len(prepared.words)} objects, "
        f"{len(prepared.vocabulary)} words, {prepared.features.shape[1]} features; "
        f"data hash {prepared.content_hash()}"
    )
    if repeated := objects.labels.duplicated(["image_id", "word"]).sum():
        console.warn(
            f"{repeated} objects repeat a word of their scene, so it cannot pick them out."
        )


def _load_vgg() -> "Extractor":
    with _needs_extra("pictures"):
        from trainables.curiosity.data.vgg import Vgg16
    return Vgg16()


def _save_corpus(out: Path, corpus: "Corpus") -> None:
    from trainables.nmf.data.corpus_file import write_corpus

    write_corpus(out, corpus)
    console.out.print(
        f"Wrote {out}: {len(corpus.train)} training and {len(corpus.test)} test utterances "
        f"(the paper has 490 and 100); data hash {corpus.content_hash()}\n"
        f"{len(corpus.keywords)} keywords: {', '.join(corpus.keywords)}"
    )


@contextmanager
def _needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}. In the project's folder, run: {INSTALL[extra]}"
        ) from error
