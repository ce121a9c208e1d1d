"""Remembers which run wrote each file outside the runs' folders, so that no other run finds it.

A note is written before the file is, and so it outlives any interruption. It lapses once the user
changes or touches the file.
"""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path

from platformdirs import user_state_path

from trainables.hashing import Stamp, hash_bytes, stamp


@dataclass(frozen=True)
class Author:
    """A run, or the import of its model, as the writer of a file."""

    script: str  # what stays the same when the model is edited
    code: str  # the digest of its code
    command: str  # a token that all runs of one `replicate run` share
    run: str = ""  # empty for the import
    reads: dict[str, Stamp] = field(default_factory=dict)  # the files that it had read by then
    left: list[int] | None = None  # the file's size and time at the author's end
    has_finished: bool = False

    def hides_from(self, reader: "Author") -> bool:
        """Whether a file of this author's could carry another run's or older code's work."""
        if self.script != reader.script and self.command != reader.command:
            return False  # the result of an earlier stage, which is an ordinary input
        may_resume = self.run == reader.run and not self.has_finished
        is_current = self.code == reader.code and (not self.run or may_resume)
        return not is_current or any(stamp(path) != then for path, then in self.reads.items())

    def is_same_run(self, other: "Author") -> bool:
        return (self.code, self.run) == (other.code, other.run)


def author_of(path: str) -> Author | None:
    """Return the run that last wrote a file, unless someone else has changed it since."""
    if not os.access(note := _note(path), os.F_OK):
        return None
    with suppress(OSError, ValueError, TypeError):
        author = Author(**json.loads(Path(note).read_bytes()))
        if (now := stamp(path)) and author.left in (None, now[:2]):
            return author
    return None


def note_author(path: str, author: Author | None) -> None:
    with suppress(OSError):  # a home folder may be read-only. The driver then sees runs meet
        if author is None:
            Path(_note(path)).unlink()
            return
        (note := Path(_note(path))).parent.mkdir(parents=True, exist_ok=True)
        draft = note.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(asdict(author)))
        draft.replace(note)


def note_end(path: str, author: Author, has_finished: bool) -> None:
    """Keep the state in which a run has left a file, unless another has written it since."""
    if (now := stamp(path)) is None:
        note_author(path, None)
    elif (last := author_of(path)) and last.is_same_run(author):
        note_author(path, replace(last, left=now[:2], has_finished=has_finished))


def _note(path: str) -> str:
    return f"{_folder(os.environ.get('XDG_STATE_HOME'))}/{hash_bytes(os.fsencode(path))}"


@cache
def _folder(_state_home: str | None) -> str:
    return str(user_state_path("wordlearn-replicate") / "authors")
