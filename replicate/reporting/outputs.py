"""What an analysis has to show: text for a terminal, parts of the report, and files."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from replicate.reporting.text_tables import Rows, as_csv, as_latex, as_markdown, for_terminal
from replicate.storage.looks import Look

ROWS_IN_TERMINAL = 45


@dataclass(frozen=True)
class Table:
    """A table of the report."""

    title: str
    rows: Rows
    caption: str


@dataclass(frozen=True)
class Picture:
    """A figure of the report."""

    name: str
    png: bytes
    description: str
    setting: str


@dataclass
class Outputs:
    """Collects an analysis in memory, so that one that fails leaves the folder as it was."""

    lines: list[str] = field(default_factory=list)  # for the terminal
    tables: list[Table] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    files: dict[str, bytes] = field(default_factory=dict)  # by path within the study's folder
    looks: list[Look] = field(default_factory=list)  # those that the verdicts are, or rest on
    missing_glyphs: set[str] = field(default_factory=set)  # which the figures show as boxes
    setting: str = ""  # that of what is added next
    labels: Mapping[str, str] = field(default_factory=dict)  # the study's

    def labelled(self, text: str) -> str:
        """Put the study's labels for the names that stand in a text as whole words."""
        if not self.labels:
            return text
        names = "|".join(map(re.escape, sorted(self.labels, key=len, reverse=True)))
        pattern = rf"(?<![\w./'-])({names})(?![\w/'-]|\.\w)"
        return type(text)(re.sub(pattern, lambda match: self.labels[match[0]], text))

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip("\n")

    def table(
        self, title: str, rows: Rows, caption: str, name: str = "", in_terminal: bool = True
    ) -> None:
        """Add a table to the report, and write it for a paper. `name` is that of its files."""
        heading = self.labelled(f"{title}: {self.setting}" if self.setting else title)
        if in_terminal:
            self.in_terminal(title, rows, caption)
        rows = self._labelled_rows(rows)
        self.tables.append(Table(heading, rows, caption))
        name = name or re.sub(r"\W+", "_", title.lower())
        path = f"{file_name(self.setting)}/{name}" if self.setting else name
        self.write_table(path, rows, f"{heading}. {caption}")

    def in_terminal(self, title: str, rows: Rows, caption: str = "") -> None:
        self.lines += [
            self.labelled(title),
            for_terminal(self._labelled_rows(rows[:ROWS_IN_TERMINAL])),
        ]
        if rows[ROWS_IN_TERMINAL:]:
            self.lines.append(f"and {len(rows) - ROWS_IN_TERMINAL} more rows")
        self.lines += [caption, ""] if caption else [""]

    def _labelled_rows(self, rows: Rows) -> Rows:
        """A claim's words are the user's own, and stay."""
        first = int(rows[0][0] == "Claim")
        return [[*row[:first], *map(self.labelled, row[first:])] for row in rows]

    def write_table(self, name: str, rows: Rows, caption: str, folder: str = "tables") -> None:
        self.files[f"{folder}/{name}.md"] = as_markdown(rows, caption).encode()
        self.files[f"{folder}/{name}.tex"] = as_latex(rows, caption).encode()
        self.files[f"{folder}/{name}.csv"] = as_csv(rows).encode("utf-8-sig")  # as Excel needs


def file_name(text: str) -> str:
    """Make a user's text one harmless part of a path. Different texts stay different."""
    safe = re.sub(r"[^\w=,. +-]|^\.", "_", text)[:80]
    return safe if safe == text else f"{safe}-{zlib.crc32(text.encode()):08x}"
