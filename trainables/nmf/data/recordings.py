"""Turns recordings into a corpus: checks them, holds out a test set and labels every frame."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray
from rich.progress import track

from trainables.errors import InputError, list_problems
from trainables.nmf.corpus import Corpus, Utterance
from trainables.nmf.data.acoustics import CODEBOOK_SIZES, MAX_SAMPLE_RATE, mfcc_streams, quantise
from trainables.nmf.data.sources import Recording

PAPER_TEST_ITEMS = 100
MAX_TEST_SHARE = 0.2
MIN_SECONDS = 0.08
MAX_SECONDS = 60
MIN_SAMPLE_RATE = 4000
MAX_HEADER_BYTES = 512
UNKNOWN_LENGTH = 2**63 - 1  # libsndfile's count of frames for it
# Peak to peak, of full scale: about -76 dB, which takes in the dither of 16-bit silence.
SILENCE = 3e-4


@dataclass(frozen=True)
class _Checked:
    """A recording that can be read."""

    recording: Recording
    digest: str
    rate: int


def corpus_from_recordings(recordings: Sequence[Recording]) -> tuple[Corpus, int]:
    """The corpus, and the sample rate at which it was analysed."""
    # Sorting by sound makes the result independent of file names and of a manifest's order.
    checked = sorted(_check_all(recordings), key=lambda item: (item.recording.keyword, item.digest))
    recordings = [item.recording for item in checked]
    held_out = _hold_out(recordings)
    # One bandwidth for all, so that the sample rate cannot give a keyword away.
    common_rate = min(MAX_SAMPLE_RATE, *(item.rate for item in checked))
    frames = [
        mfcc_streams(*_read(recording), common_rate)
        for recording in track(recordings, "Computing MFCCs", transient=True)
    ]
    utterances = tuple(
        Utterance(item.name, item.keyword, test, labels, item.speaker)
        for item, test, labels in zip(recordings, held_out, quantise(frames, held_out), strict=True)
    )
    return Corpus(utterances, CODEBOOK_SIZES, synthetic=False), common_rate


def _read(recording: Recording) -> tuple[NDArray[np.float32], int]:
    if not recording.path.is_file():
        raise InputError("no such file")
    try:
        with soundfile.SoundFile(recording.path) as file:
            rate, channels = file.samplerate, _read_channels(file)
    except soundfile.LibsndfileError as error:
        raise InputError(f"unreadable: {error.error_string}") from error
    if len(channels) > MAX_SECONDS * rate:
        raise InputError(f"lasts more than {MAX_SECONDS} s")
    if (seconds := len(channels) / rate) < MIN_SECONDS:
        raise InputError(f"lasts {seconds:.2f} s, less than {MIN_SECONDS} s")
    samples = _to_mono(channels)
    if rate < MIN_SAMPLE_RATE:
        raise InputError(f"sampled at {rate} Hz, below {MIN_SAMPLE_RATE} Hz")
    if not np.isfinite(samples).all():
        raise InputError("has samples that are not finite")
    if np.ptp(samples) < SILENCE:
        raise InputError("silent")
    return samples, rate


def _read_channels(file: soundfile.SoundFile) -> NDArray[np.float32]:
    """Read just past the longest length allowed. Some formats cannot seek to learn their own."""
    is_unstated = not file.frames and Path(file.name).stat().st_size > MAX_HEADER_BYTES
    if is_unstated or file.frames == UNKNOWN_LENGTH:
        raise InputError("its header gives no length, as when a recorder streams it. Re-encode it")
    most = min(file.frames, MAX_SECONDS * file.samplerate + 1)
    channels: NDArray[np.float32] = file.read(most, dtype="float32", always_2d=True)
    return channels


def _to_mono(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Average the channels, or take the loudest if they cancel each other out."""
    mean: NDArray[np.float32] = channels.mean(axis=1)
    with np.errstate(invalid="ignore"):  # samples that are not finite are named later
        powers = channels.var(axis=0)
        # Unrelated channels keep 1/n of their mean power, and only opposed ones keep much less.
        do_cancel = mean.var() < 0.5 * powers.mean() / len(powers)
    return channels[:, powers.argmax()] if do_cancel else mean


def _check_all(recordings: Sequence[Recording]) -> list[_Checked]:
    checked: dict[str, _Checked] = {}
    problems = []
    for recording in recordings:
        try:
            samples, rate = _read(recording)
        except InputError as error:
            problems.append(f"{recording.path}: {error}")
            continue
        digest = hashlib.sha256(samples.tobytes()).hexdigest()
        if digest in checked:  # a copy could land in both train and test
            problems.append(f"{recording.path}: the same sound as {checked[digest].recording.path}")
        checked.setdefault(digest, _Checked(recording, digest, rate))
    if problems:
        raise list_problems("these recordings cannot be used. Fix or remove them:", problems)
    return list(checked.values())


def _hold_out(recordings: Sequence[Recording]) -> list[bool]:
    """The source's own split, or else the paper's 100 test items, spread over the keywords."""
    by_keyword = defaultdict(list)
    for position, recording in enumerate(recordings):
        by_keyword[recording.keyword].append(position)
    held_out = [bool(recording.held_out) for recording in recordings]
    if recordings[0].held_out is None:
        for positions in by_keyword.values():
            size = min(PAPER_TEST_ITEMS // len(by_keyword), int(MAX_TEST_SHARE * len(positions)))
            for position in positions[: max(size, 1)]:
                held_out[position] = True
    if not any(held_out):
        raise InputError("no recording has the split test. Mark some, or remove the split column.")
    for keyword, positions in by_keyword.items():
        if all(held_out[position] for position in positions):
            raise InputError(
                f"the keyword {keyword!r} has no recording left for training: it has "
                f"{len(positions)}, held out for the test."
            )
    return held_out
