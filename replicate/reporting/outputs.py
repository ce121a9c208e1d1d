"""Collects what an analysis has to show, and keeps track of the files that it writes."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wordlearn_io.files import write_whole
from wordlearn_io.places import LocalPlace, Place

from .text_tables import Rows, for_terminal

MANIFEST = ".outputs.json"
ROWS_IN_TERMINAL = 45


@dataclass(frozen=True)
class Table:
    title: str
    rows: Rows
    caption: str


@dataclass(frozen=True)
class Picture:
    name: str
    png: bytes
    description: str
    setting: str


@dataclass
class Outputs:
    folder: Path
    lines: list[str] = field(default_factory=list)  # for the terminal
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    setting: str = ""  # that of what is added next

    def table(self, title: str, rows: Rows, caption: str) -> None:
        self.tables.append(Table(title + f": {self.setting}" * bool(self.setting), rows, caption))
        self.lines += [title, for_terminal(rows[:ROWS_IN_TERMINAL])]
        if rows[ROWS_IN_TERMINAL:]:
            self.lines.append(f"and {len(rows) - ROWS_IN_TERMINAL} more rows")
        self.lines += [caption, ""]

    def write(self, name: str, content: bytes) -> None:
        # Listed first, so that a file of an interrupted analysis is not taken for the user's.
        self.files.append(name)
        write_whole(self.folder / MANIFEST, json.dumps(self.files).encode())
        write_whole(self.folder / name, content)


def earlier(folder: Place) -> list[str]:
    """The files that the last analysis wrote."""
    with suppress(ValueError):
        names = json.loads((folder / MANIFEST).read() or b"[]")
        return [name for name in names if not {"", ".."} & set(name.split("/"))]
    return []


def remove_earlier(folder: Place) -> None:
    """And no file of the user's."""
    for name in earlier(folder):
        (folder / name).delete()
        if isinstance(folder, LocalPlace) and "/" in name:
            with suppress(OSError):
                (folder.path / name).parent.rmdir()
    (folder / MANIFEST).delete()
