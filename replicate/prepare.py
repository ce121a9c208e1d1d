"""The `replicate prepare` commands."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cyclopts import App

from replicate import console
from trainables.errors import InputError

if TYPE_CHECKING:
    from trainables.nmf.corpus import Corpus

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
            f"this needs {error.name}. In the project's folder, run: pip install -e '.[{extra}]'"
        ) from error
