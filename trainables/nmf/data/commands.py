"""`replicate prepare speech` and `replicate prepare synthetic-speech`."""

import logging
from pathlib import Path

from trainables.errors import needs_extra
from trainables.nmf.corpus import Corpus
from trainables.nmf.data.corpus_file import write_corpus
from trainables.nmf.data.sources import find_recordings
from trainables.parquet import check_destination

log = logging.getLogger(__name__)


def speech(source: Path, out: Path, /, *, speaker: str | None = None) -> None:
    """Prepare WAV or FLAC recordings for the NMF learner.

    Parameters
    ----------
    source
        A folder with one folder per keyword; a CSV manifest (path, keyword; optional speaker,
        split); or a folder of Free Spoken Digit Dataset files.
    out
        The Parquet file to write.
    speaker
        Keep this speaker's recordings alone.
    """
    check_destination(out, "speech")
    recordings = find_recordings(source, speaker)
    with needs_extra("speech"):
        from trainables.nmf.data.recordings import corpus_from_recordings
    corpus, rate = corpus_from_recordings(recordings)
    _save_corpus(out, corpus)
    log.info(f"Analysed at {rate} Hz: the lowest rate among the recordings, up to 16000.")


def synthetic_speech(out: Path, /) -> None:
    """Rebuild the built-in corpus with the Piper speech synthesiser.

    Parameters
    ----------
    out
        The Parquet file to write.
    """
    check_destination(out, "speech")
    with needs_extra("synthesis"):
        from trainables.nmf.data.synthesis import synthesise_corpus
    _save_corpus(out, synthesise_corpus())


def _save_corpus(out: Path, corpus: Corpus) -> None:
    write_corpus(out, corpus)
    log.info(
        f"Wrote {out}: {len(corpus.train)} training and {len(corpus.test)} test utterances "
        f"(the paper has 490 and 100); data hash {corpus.content_hash()}\n"
        f"{len(corpus.keywords)} keywords: {', '.join(corpus.keywords)}"
    )
