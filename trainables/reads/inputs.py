"""From what a run has done to the list of its inputs."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import Distribution, distributions
from pathlib import Path

from trainables import hashing
from trainables.hashing import Stamp, hash_bytes, stamp
from trainables.own.locations import OUR_ROOT, OURS, library_of
from trainables.reads import fingerprints as kinds
from trainables.reads.fingerprints import ABSENT, UNSTABLE, fingerprint
from trainables.reads.tracing import NAMED_VARIABLE
from trainables.released import RELEASES

SCRIPT_SUFFIXES = (".sh", ".bash", ".r", ".jl", ".pl", ".rb", ".js", ".lua", ".m", ".yaml", ".yml")
STORED_SUFFIXES = (*SCRIPT_SUFFIXES, ".py", ".toml", ".cfg", ".ini")
MAX_SCRIPT_BYTES = 2**20

Hashes = dict[str, tuple[Stamp, str]]  # by path


@dataclass(frozen=True, eq=False)
class Inputs:
    """All that a run depended on, apart from its parameters, data and travelling code."""

    fingerprints: Mapping[str, str] = field(default_factory=dict)  # by KIND:NAME
    sources: Mapping[str, bytes] = field(default_factory=dict)  # of its further code, by path

    @cached_property
    def digest(self) -> str:
        return hash_bytes(json.dumps(self.fingerprints, sort_keys=True).encode())

    def __or__(self, other: "Inputs") -> "Inputs":
        """Join two lists. An input that they disagree on changed in between."""
        joined = dict(self.fingerprints)
        for key, value in other.fingerprints.items():
            joined[key] = value if joined.get(key, value) == value else UNSTABLE
        return Inputs(joined, {**self.sources, **other.sources}) if other.fingerprints else self


@dataclass
class Read:
    """A file that a run has read or looked for, before it wrote anything there."""

    kind: str
    source: str  # where its content is
    before: Stamp  # of that, as the run found it
    name: str  # in the input's key

    def is_unchanged(self) -> bool:
        """Go by size and time, as SQLite changes the owner of a file that it only reads."""
        return (stamp(self.source) or [])[:2] == (self.before or [])[:2]


def file_inputs(reads: Mapping[str, Read], known: Hashes) -> Inputs:
    """Fingerprint files by their originals. `known` is kept from one run to the next."""
    opened = [one.before[0] for one in reads.values() if one.before and one.kind == kinds.FILE]
    is_large = len(opened) > hashing.MAX_HASHED_FILES or sum(opened) > hashing.MAX_HASHED_BYTES
    if not is_large:
        _hash_the_unknown(reads, known)

    found, sources = {}, {}
    for path, read in reads.items():
        kind = kinds.STAMPED if is_large and read.kind == kinds.FILE else read.kind
        if not read.before:
            state = ABSENT
        elif kind != kinds.FOUND and not read.is_unchanged() and not Path(read.source).is_dir():
            state = UNSTABLE
        elif kind == kinds.FILE and read.source in known:
            state = known[read.source][1][:20]
        else:
            state = fingerprint(kind, read.source)
        found[f"{kind}:{read.name}"] = state
        is_script = (
            read.name[0] == "." and kind == kinds.FILE and path.lower().endswith(STORED_SUFFIXES)
        )
        if (
            (is_script or kind == kinds.MODULE)
            and read.before
            and read.before[0] < MAX_SCRIPT_BYTES
        ):
            with suppress(OSError):
                sources[path] = Path(read.source).read_bytes()
    return Inputs(found, sources)


def _hash_the_unknown(reads: Mapping[str, Read], known: Hashes) -> None:
    originals: dict[str, Stamp] = {}
    for path, read in reads.items():
        if not read.before or read.kind != kinds.FILE:
            continue
        if read.source != path:  # a snapshot, which never changes and which no other command has
            if read.source not in known and Path(read.source).is_file():
                known[read.source] = read.before, hashing.read_and_hash(read.source)
        elif path not in known or known[path][0] != read.before:
            known.pop(path, None)
            originals[path] = read.before
    for path, digest in hashing.hash_files(originals).items():
        known[path] = originals[path], digest


def variables_in_script(path: str, is_executed: bool) -> list[str]:
    """List the variables that a script in another language names. It may read any of them."""
    if path.endswith(".py") or not (is_executed or path.lower().endswith(SCRIPT_SUFFIXES)):
        return []
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                content = file.read(MAX_SCRIPT_BYTES)
            return (
                [] if b"\0" in content else NAMED_VARIABLE.findall(content.decode(errors="replace"))
            )
    return []


@cache
def code_inputs(path: str) -> Mapping[str, str]:
    """Name the inputs for an installed package that a run has loaded, or a file of ours."""
    if model := re.match(rf"{re.escape(str(OUR_ROOT))}/trainables/(\w+)/", path):
        is_shipped = model[1] in RELEASES
        return (
            {f"model:{model[1]}": fingerprint(kinds.SHIPPED_MODEL, model[1])} if is_shipped else {}
        )
    package, folder = library_of(path), os.path.realpath(Path(path).parent)
    if not package or package in OURS or not Path(folder).name.endswith("-packages"):
        return {}
    is_on_our_path = folder in map(os.path.realpath, sys.path)
    if names := _distributions(package) if is_on_our_path else []:
        return {f"library:{name}": fingerprint(kinds.LIBRARY, name) for name in names}
    # Another Python's package counts by its first file, and one that was copied in by all.
    files = [f"{path}/__init__.py"] if not is_on_our_path else list(_python_files(path))
    return {f"module:{file}": fingerprint(kinds.MODULE, file) for file in files}


def _python_files(path: str) -> Iterator[str]:
    return (file for file in [path, *hashing.walk_files(path)] if file.endswith(".py"))


def _distributions(package: str) -> list[str]:
    """Name the distributions that provide a package."""
    if kinds.library_release(package) != ABSENT:
        return [package.lower()]
    line = re.compile(rf"\n{re.escape(package)}[/.\n]")
    return [one.name.lower() for one, listing in _listings() if line.search(listing)]


@cache
def _listings() -> list[tuple[Distribution, str]]:
    """Read what each distribution holds. `packages_distributions` takes 20 times as long."""
    return [
        (one, f"\n{one.read_text('top_level.txt') or one.read_text('RECORD') or ''}\n")
        for one in distributions()
    ]
