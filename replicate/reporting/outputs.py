"""What an analysis has to show: text for a terminal, parts of the report, and files."""

from dataclasses import dataclass, field

from replicate.reporting.text_tables import Rows, for_terminal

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
    setting: str = ""  # that of what is added next

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip("\n")

    def table(self, title: str, rows: Rows, caption: str) -> None:
        heading = f"{title}: {self.setting}" if self.setting else title
        self.tables.append(Table(heading, rows, caption))
        self.lines += [title, for_terminal(rows[:ROWS_IN_TERMINAL])]
        if rows[ROWS_IN_TERMINAL:]:
            self.lines.append(f"and {len(rows) - ROWS_IN_TERMINAL} more rows")
        self.lines += [caption, ""]
