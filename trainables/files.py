"""Reading users' text, and writing files that are whole or absent whenever the process dies."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from trainables.errors import InputError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from error


def is_draft(path: Path) -> bool:
    return path.name.startswith(".") and path.suffix == ".draft"


def write_whole(path: Path, content: bytes | memoryview) -> None:
    with whole_file(path) as file:
        file.write(content)


def link_whole(source: Path, path: Path) -> None:
    """Give a file a second name, or on another disk copy it."""
    with _draft_of(path) as draft:
        try:
            draft.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, draft)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    with _draft_of(path) as draft, draft.open("wb") as file:
        yield file


@contextmanager
def _draft_of(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The leading dot hides the draft from Parquet readers that are given the folder.
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
