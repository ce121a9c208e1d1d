"""From what a run has done to the list of its inputs."""

import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import packages_distributions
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


def file_inputs(reads: Mapping[str, Read], hashes: dict[str, str]) -> Inputs:
    """Fingerprint files by their originals. `hashes` remembers the snapshots, which stay."""
    opened = [read for read in reads.values() if read.before and read.kind == kinds.FILE]
    size = sum(read.before[0] for read in opened if read.before)
    is_large = len(opened) > hashing.MAX_HASHED_FILES or size > hashing.MAX_HASHED_BYTES
    unknown = [] if is_large else [read.source for read in opened if read.source not in hashes]
    snapshots = {read.source for path, read in reads.items() if read.source != path}
    hashed = hashing.hash_files(source for source in unknown if source not in snapshots)
    hashes |= {
        source: hashing.read_and_hash(source)
        for source in unknown
        if source in snapshots and Path(source).is_file()
    }

    found, sources = {}, {}
    for path, read in reads.items():
        kind = kinds.STAMPED if is_large and read.kind == kinds.FILE else read.kind
        digest = (
            (hashes.get(read.source) or hashed.get(read.source)) if kind == kinds.FILE else None
        )
        state = (
            ABSENT if not read.before else digest[:20] if digest else fingerprint(kind, read.source)
        )
        is_steady = read.source != path or not read.before or stamp(path) == read.before
        is_steady = is_steady or (kind == kinds.FOUND and state != ABSENT) or Path(path).is_dir()
        found[f"{kind}:{read.name}"] = state if is_steady else UNSTABLE
        is_code = kind == kinds.MODULE or (
            read.name[0] == "." and path.lower().endswith(STORED_SUFFIXES)
        )
        if is_code and kind != kinds.FOUND and read.before and read.before[0] < MAX_SCRIPT_BYTES:
            with suppress(OSError):
                sources[path] = Path(read.source).read_bytes()
    return Inputs(found, sources)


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
    """Name the distributions that provide a package. The full index is slow, so it comes last."""
    if kinds.library_release(package) != ABSENT:
        return [package.lower()]
    return [name.lower() for name in _index().get(package, ())]


_index = cache(packages_distributions)
