"""Finds the recordings and their keywords in the layouts that `prepare speech` takes."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from trainables.csv_table import read_csv_rows
from trainables.errors import InputError, list_problems, unknown_name

AUDIO_SUFFIXES = (".wav", ".flac")
OTHER_AUDIO_SUFFIXES = (".aac", ".aif", ".aiff", ".m4a", ".mp3", ".ogg", ".opus", ".webm", ".wma")
SPLIT_NAMES = {"train", "training", "dev", "val", "valid", "validation", "test", "testing"}
SPOKEN_DIGIT_NAME = re.compile(r"(?P<digit>\d)_(?P<speaker>.+)_\d+")
LAYOUTS = (
    "SOURCE is a folder with one folder a keyword, a CSV manifest with the columns path and "
    "keyword, or a folder of spoken digits named like 7_jackson_32.wav."
)


@dataclass(frozen=True)
class Recording:
    """An audio file, and what its source says of it."""

    path: Path
    name: str
    keyword: str
    speaker: str = ""
    held_out: bool | None = None  # None where the source does not say


def find_recordings(source: Path, speaker: str | None) -> list[Recording]:
    if not source.exists():
        raise InputError(f"{source} does not exist. {LAYOUTS}")
    recordings = _from_folder(source) if source.is_dir() else _from_manifest(source)
    if speaker is not None:
        speakers = sorted({recording.speaker for recording in recordings} - {""})
        if not speakers:
            raise InputError(f"{source} names no speakers; --speaker needs a speaker column.")
        wanted = _canonical(speaker).casefold()
        recordings = [item for item in recordings if item.speaker.casefold() == wanted]
        if not recordings:
            raise unknown_name("speaker", speaker, speakers)
    _check_keywords(source, sorted({recording.keyword for recording in recordings}))
    return recordings


def _from_folder(folder: Path) -> list[Recording]:
    names = sorted(
        path.relative_to(folder)
        for entry in folder.iterdir()
        for path in (entry.rglob("*") if entry.is_dir() else [entry])
        if path.suffix.lower() in AUDIO_SUFFIXES + OTHER_AUDIO_SUFFIXES
    )
    names = [n for n in names if not any(part.startswith((".", "__MACOSX")) for part in n.parts)]
    if not names:
        raise InputError(f"{folder} holds no WAV or FLAC files. {LAYOUTS}")
    if others := [str(folder / n) for n in names if n.suffix.lower() in OTHER_AUDIO_SUFFIXES]:
        raise list_problems("these recordings are not WAV or FLAC. Convert or remove them:", others)
    _check_levels(folder, names)
    in_keyword_folders = any(len(name.parts) > 1 for name in names)
    recordings, strays = [], []
    for name in names:
        path, shown = folder / name, _canonical(name.as_posix())
        if len(name.parts) > 1:
            recordings.append(Recording(path, shown, _canonical(name.parts[0])))
        elif not in_keyword_folders and (match := SPOKEN_DIGIT_NAME.fullmatch(name.stem)):
            recordings.append(Recording(path, shown, match["digit"], _canonical(match["speaker"])))
        else:
            strays.append(str(path))
    if strays:
        raise list_problems(f"these recordings have no keyword. {LAYOUTS}", strays)
    return recordings


def _check_levels(folder: Path, names: list[Path]) -> None:
    """Refuse layouts in which the first level of folders need not be the keywords."""
    tops = {name.parts[0] for name in names if len(name.parts) > 1}
    if len(tops) == 1 and all(len(name.parts) > 1 for name in names):
        raise InputError(f"all recordings are in {folder / tops.pop()}. Is that SOURCE? {LAYOUTS}")
    pairs = {name.parts[:2] for name in names if len(name.parts) > 2}
    inner = Counter(second for _, second in pairs)
    repeats = len(inner) > 1 and max(inner.values()) > 1
    if repeats or (tops and {top.lower() for top in tops} <= SPLIT_NAMES):
        raise InputError(
            f"the folders in {folder} ({', '.join(sorted(tops)[:4])}) may be splits or speakers, "
            "and not keywords. Say which is which in a CSV manifest with the columns path and "
            "keyword, and optionally speaker and split."
        )


def _from_manifest(manifest: Path) -> list[Recording]:
    if manifest.suffix.lower() in AUDIO_SUFFIXES:
        raise InputError(f"{manifest} is a single recording. {LAYOUTS}")
    rows = read_csv_rows(manifest, required=("path", "keyword"), optional=("speaker", "split"))
    has_splits = any(row["split"] for row in rows.values())
    recordings, problems = [], []
    for line, row in rows.items():
        name, split = row["path"].replace("\\", "/"), row["split"].lower()
        if not name or not row["keyword"]:
            problems.append(f"line {line}: the {'keyword' if name else 'path'} is empty")
        elif has_splits and split not in ("train", "test"):
            problems.append(f"line {line}: split must be train or test, not {row['split']!r}")
        recordings.append(
            Recording(
                manifest.parent / name,
                _canonical(name),
                _canonical(row["keyword"]),
                _canonical(row["speaker"]),
                split == "test" if has_splits else None,
            )
        )
    if problems:
        raise list_problems(f"{manifest} has bad rows:", problems)
    return recordings


def _check_keywords(source: Path, keywords: list[str]) -> None:
    if len(keywords) < 2:
        found = f"only the keyword {keywords[0]!r}" if keywords else "no recordings"
        raise InputError(f"{source} has {found}; at least two keywords are needed. {LAYOUTS}")
    spellings: dict[str, str] = {}
    for keyword in keywords:
        if (other := spellings.setdefault(keyword.casefold(), keyword)) != keyword:
            raise InputError(
                f"{source} has the keywords {other!r} and {keyword!r}, which differ only in case. "
                "Spell them alike if they are one word, or rename one."
            )


def _canonical(text: str) -> str:
    return unicodedata.normalize("NFC", text)  # macOS stores accents decomposed
