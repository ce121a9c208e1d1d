"""From the journal of what a run did to the list of its inputs."""

import ast
import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from trainables.own import fingerprints as kinds
from trainables.own import tracing
from trainables.own.code import Code, hash_bytes
from trainables.own.fingerprints import ABSENT, UNSTABLE, fingerprint, folder_stamps, stamp
from trainables.own.locations import is_users, is_within
from trainables.released import RELEASES

# Set by a scheduler or by this service, and so different from one start to the next.
SCHEDULERS_VARIABLES = (
    "SLURM", "PBS_", "LSB_", "SGE_", "KUBERNETES_", "OMPI_", "PMI_", "RAY_", "WORDLEARN_",
    "CUDA_VISIBLE_DEVICES", "HOSTNAME", "PWD", "PYTHONHASHSEED", "PYTHONPATH", "TMPDIR",
    "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS",
)  # fmt: skip
# Caches and settings in the home folder that are not named after a package.
TOOLS_FOLDERS = {
    "aws", "fontconfig", "fonts", "gitconfig", "huggingface", "netrc", "nv", "ssh",
    "torch_extensions", "wordlearn-replicate",
}  # fmt: skip
FOLDER_CHECKS_SHARE_OF_TIME = 0.05
READING = (kinds.FILE, kinds.MODULE, kinds.NAMED, kinds.SEEN)  # each covers those after it
WRITING = (tracing.WRITE, tracing.OVERWRITE, tracing.NEW_FOLDER)

T = TypeVar("T")


class Note(NamedTuple):
    """A line of the journal."""

    kind: str
    name: str
    state: Any = None  # a file's stamp or a folder's names, just before


class Write(NamedTuple):
    """What a run did to a file outside its own folder."""

    content: str  # the fingerprint at the run's end; empty for a folder or an empty file
    was_read: bool = False
    was_rewritten: bool = False


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a run depended on, apart from its parameters, data and travelling code."""

    fingerprints: Mapping[str, str] = field(default_factory=dict)  # by KIND:NAME
    sources: Mapping[str, bytes] = field(default_factory=dict)  # of its modules, by path

    @cached_property
    def digest(self) -> str:
        return hash_bytes(json.dumps(self.fingerprints, sort_keys=True).encode())

    def __or__(self, other: "Inputs") -> "Inputs":
        """Join two lists. An input that they disagree on changed in between."""
        joined = dict(self.fingerprints)
        for key, value in other.fingerprints.items():
            joined[key] = value if joined.get(key, value) == value else UNSTABLE
        return Inputs(joined, {**self.sources, **other.sources}) if other.fingerprints else self


def take_notes(journal: Path) -> list[Note]:
    """Read the journal, and empty it."""
    lines = journal.read_bytes().split(b"\n")[:-1]
    if lines:
        os.truncate(journal, 0)
    return [Note(*json.loads(line)) for line in lines]


def watch_call(
    load: Callable[[Path | None], T], file: Path | None, code: Code, scratch: Path
) -> tuple[T, Inputs]:
    """Call a user's `load_data`, and list what it reads beside the data set itself."""
    tracer = tracing.Tracer(str(scratch / "journal"))
    tracer.start()
    try:
        loaded = load(file)
    finally:
        tracer.stop()
    notes = take_notes(scratch / "journal")
    notes = [note for note in notes if not (file and is_within(note.name, str(file)))]
    return loaded, InputWatch(code, str(scratch), str(scratch)).interpret(notes)[0]


class InputWatch:
    """Works out each run's inputs and outside writes, on one worker."""

    def __init__(self, code: Code, scratch: str, store: str) -> None:
        self._scratch = scratch
        # A folder that holds one of these changes all the time, and so never counts as a whole.
        self._busy = [scratch, store, code.folder, str(Path.home())]
        self._packages: set[str] = set()
        self._texts = {
            text
            for name, content in code.files.items()
            if name.endswith(".py")
            for text in _constants(content)
        }
        self._written_on_import: dict[str, Write] = {}
        self._named: dict[str, _NamedPath] = {}
        self._on_import = Inputs({"library:python": fingerprint(kinds.LIBRARY, "python")})
        self._last: tuple[Any, Inputs] = (None, self._on_import)

    def add_import(self, notes: Sequence[Note], texts: Iterable[str] = ()) -> None:
        """Take in what importing the model did, and the texts that its modules now hold."""
        inputs, writes = self.interpret(notes)
        self._on_import |= inputs
        self._written_on_import |= dict.fromkeys(writes, Write(""))  # such as a log, left open
        self._texts.update(texts, *map(_constants, self._on_import.sources.values()))
        self._texts.update(_variables(notes))
        self._texts = set(self._paths(self._texts))
        self._last = (None, self._on_import)

    def before_runs(self, values: Iterable[Any]) -> None:
        """Look at the paths that the code and these parameter values name."""
        paths = self._texts | set(self._paths(values))
        self._in_use = {path: self._look_at(path) for path in paths}

    def after_run(self, notes: Sequence[Note]) -> tuple[Inputs, dict[str, Write]]:
        inputs, writes = self.interpret(notes)
        writes = self._written_on_import | writes
        later = self._paths([*_variables(notes), *_all_constants(inputs.sources.values())])
        named = {}
        for path, before in ({path: self._look_at(path) for path in later} | self._in_use).items():
            if any(is_within(written, path) for written in writes):
                continue
            now = self._look_at(path)
            if now.changes > 1 and now is not before:  # by a writer that Python cannot watch
                writes[path] = Write("")
            else:
                named[f"{kinds.NAMED}:{path}"] = before.fingerprint if now is before else UNSTABLE
        found = named | dict(inputs.fingerprints)
        if found != self._last[0]:  # most runs share one list
            self._last = found, self._on_import | Inputs(found, inputs.sources)
        return self._last[1], writes

    def interpret(self, notes: Sequence[Note]) -> tuple[Inputs, dict[str, Write]]:
        self._packages.update(note.name.lower() for note in notes if note.kind == tracing.PACKAGE)
        found: dict[str, str] = {}
        by_path = defaultdict(list)
        made = {note.name for note in notes if note.kind == tracing.NEW_FOLDER and not note.state}
        gone = tuple(f"{folder}/" for folder in made if not stamp(folder))  # temporary ones
        for note in notes:
            if note.kind == tracing.NOT_COPIED or f"{note.name}/".startswith(gone):
                continue
            if note.kind == tracing.PACKAGE:
                found |= {f"library:{name}": _release(name) for name in _libraries(note.name)}
            elif note.kind == tracing.OUR_FILE and note.name in RELEASES:
                found[f"model:{note.name}"] = fingerprint(kinds.SHIPPED_MODEL, note.name)
            elif note.kind == kinds.VARIABLE and not note.name.startswith(SCHEDULERS_VARIABLES):
                found[f"variable:{note.name}"] = fingerprint(kinds.VARIABLE, note.name)
            elif note.kind == kinds.LISTING and not self._is_librarys_cache(note.name):
                names = ABSENT if note.state is None else kinds.describe_listing(note.state)
                if note.name not in made:
                    found[f"listing:{note.name}"] = names
            elif note.name.startswith("/") and not self._is_librarys_cache(note.name):
                by_path[note.name].append(note)

        sources, writes = {}, {}
        for path, history in by_path.items():
            if any(note.kind in WRITING for note in history):
                if write := _describe_write(path, history):
                    writes[path] = write
                    if write.content and write.was_read and history[0].kind not in WRITING:
                        found[f"{kinds.MADE}:{path}"] = write.content
                continue
            first = min(history, key=lambda note: READING.index(note.kind))
            if first.kind == kinds.NAMED and not any(self._paths([path])):
                first = first._replace(kind=kinds.SEEN)
            is_steady = first.state == stamp(path) or Path(path).is_dir()
            found[f"{first.kind}:{path}"] = fingerprint(first.kind, path) if is_steady else UNSTABLE
            if first.kind == kinds.MODULE and path.endswith(".py") and stamp(path):
                sources[path] = Path(path).read_bytes()
        return Inputs(found, sources), writes

    def _paths(self, values: Iterable[Any]) -> Iterator[str]:
        """Pick the texts that name a place outside the run's folder, or could come to."""
        for value in values:
            if isinstance(value, str) and value.startswith(("/", "~/")) and "\0" not in value:
                path = os.path.normpath(Path(value).expanduser())
                is_plausible = stamp(path) or (
                    path.count("/") > 1 and stamp(str(Path(path).parent))
                )
                is_busy = any(is_within(folder, path) for folder in self._busy)
                is_outside = is_users(path) and not is_within(path, self._scratch)
                if (
                    is_plausible
                    and is_outside
                    and not is_busy
                    and not self._is_librarys_cache(path)
                ):
                    yield path

    def _look_at(self, path: str) -> "_NamedPath":
        """Return the same object for as long as the file or folder is unchanged."""
        known, began = self._named.get(path), time.monotonic()
        if known and began < known.next_look:
            return known
        stamps = folder_stamps(path) if Path(path).is_dir() else stamp(path)
        seconds = time.monotonic() - began
        if not known or known.stamps != stamps:
            changes = known.changes + 1 if known else 0
            known = self._named[path] = _NamedPath(stamps, fingerprint(kinds.NAMED, path), changes)
        if seconds > 0.005:
            known.next_look = time.monotonic() + seconds / FOLDER_CHECKS_SHARE_OF_TIME
        return known

    def _is_librarys_cache(self, path: str) -> bool:
        home = str(Path.home())
        bases = [f"{home}/{name}" for name in (".cache/", ".config/", ".local/share/", ".")]
        for variable in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
            bases += [f"{os.environ[variable]}/"] if os.environ.get(variable) else []
        names = {path[len(base) :].partition("/")[0] for base in bases if path.startswith(base)}
        return any(name.lower() in self._packages or name in TOOLS_FOLDERS for name in names)


@dataclass
class _NamedPath:
    """A named file or folder, as it was last seen."""

    stamps: Any
    fingerprint: str
    changes: int  # since this worker first saw it
    next_look: float = 0


def _describe_write(path: str, history: Sequence[Note]) -> Write | None:
    """Return None for a file that the run has removed again."""
    if (now := stamp(path)) is None:
        return None
    counts = Counter(note.kind for note in history)
    content = fingerprint(kinds.FILE, path) if now[0] and Path(path).is_file() else ""
    return Write(content, kinds.FILE in counts, counts[tracing.OVERWRITE] > 1)


def _variables(notes: Iterable[Note]) -> list[str]:
    """List the values of the variables that were read, as they may name files."""
    names = [note.name for note in notes if note.kind == kinds.VARIABLE]
    return [os.environ.get(name, "") for name in names if not name.startswith(SCHEDULERS_VARIABLES)]


def _all_constants(sources: Iterable[bytes]) -> list[str]:
    return [text for source in sources for text in _constants(source)]


@cache
def _constants(source: bytes) -> list[str]:
    with suppress(SyntaxError, ValueError):
        # What only the script's own command line reaches is no part of a run.
        body = [node for node in ast.parse(source).body if not _is_main_block(node)]
        nodes = (node for top in body for node in ast.walk(top) if isinstance(node, ast.Constant))
        return [node.value for node in nodes if isinstance(node.value, str)]
    return []


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


@cache
def _release(library: str) -> str:
    return fingerprint(kinds.LIBRARY, library)


@cache
def _libraries(package: str) -> list[str]:
    """Name the distributions that provide a package. The full index is slow, so it comes last."""
    if package and _release(package) != ABSENT:
        return [package.lower()]
    return [name.lower() for name in _index().get(package, ())]


_index = cache(packages_distributions)
