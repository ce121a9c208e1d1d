"""Finds the code that a model's import statements reach, hashes it, and packs it for travel.

What it reaches in other ways is found while it runs, by `trainables.reads`.
"""

import ast
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec, resolve_name
from pathlib import Path

from trainables.errors import InputError
from trainables.hashing import hash_bytes
from trainables.own.locations import LIBRARY_FOLDERS, OURS

HIDEABLE = ("analysis", "search_spaces")  # packages of ours that no worker needs
MAX_BYTES = 100 * 2**20
# The modules that are generated for a study's command, and for a function from a notebook.
COMMAND_MODULE, FUNCTION_MODULE = "_replicate_command", "_replicate_function"


@dataclass(frozen=True, eq=False)
class Code:
    """A user's model as it was when a command began."""

    module: str
    attribute: str
    folder: str  # where the user keeps it
    files: Mapping[str, bytes]  # those that travel, by path within the folder
    included: Sequence[str]  # of `files`, those that the study named
    watched: Sequence[str]  # packages elsewhere that are hashed, and must be on every node
    hashes: Mapping[str, str]  # of the files, and of the watched packages' modules
    # To repeat a stored run: what the further code that it read held, by its path.
    earlier_sources: Mapping[str, bytes] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)  # a notebook's, by value

    @property
    def digest(self) -> str:
        return hash_bytes(repr(sorted(self.hashes.items())).encode())

    @property
    def version(self) -> int:
        """Hash the user's files. A command's own module only has its words and patterns."""
        hashes = {name: one for name, one in self.hashes.items() if name != f"{COMMAND_MODULE}.py"}
        return int(replace(self, hashes=hashes).digest[:15], 16)

    def with_file(self, name: str, content: bytes, digest: str) -> "Code":
        return replace(
            self, files={**self.files, name: content}, hashes={**self.hashes, name: digest}
        )

    def with_module(self, module: str, within: Path = Path()) -> "Code":
        """Add a module in a subfolder, and those beside it that its import statements reach.

        Packages elsewhere are no part of the id, and count as inputs once a run imports them.
        """
        reached = collect(self.folder / within, module, "", [], watched=())
        files = {(within / name).as_posix(): content for name, content in reached.files.items()}
        hashes = {(within / name).as_posix(): digest for name, digest in reached.hashes.items()}
        return replace(self, files={**self.files, **files}, hashes={**self.hashes, **hashes})

    def with_entry(self, module: str, source: str) -> "Code":
        """Add a generated module, whose `train` is the model."""
        code = self.with_file(f"{module}.py", source.encode(), hash_source(source.encode()))
        return replace(code, module=module, attribute="train", watched=[])


def hash_source(content: bytes) -> str:
    """Hash Python code without its comments and layout, which change no result."""
    try:
        return hash_bytes(ast.unparse(ast.parse(content)).encode())
    except (SyntaxError, ValueError):
        return hash_bytes(content)


def collect(
    folder: Path,
    module: str,
    attribute: str,
    included: Sequence[str],
    watched: Collection[str] | None = None,
) -> Code:
    """Follow import statements from `module` through the user's code, running none of it."""
    if sum((folder / name).stat().st_size for name in included) > MAX_BYTES:
        raise InputError(f"the files under `include` pass {MAX_BYTES >> 20} MiB. Use `data`.")
    files = {name: (folder / name).read_bytes() for name in included}
    hashes = {name: hash_bytes(content) for name, content in files.items()}
    waiting = [module, *(name[:-3].replace("/", ".") for name in files if name.endswith(".py"))]
    seen, elsewhere = set(), set()
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if not name or name in seen or top in OURS or top in sys.stdlib_module_names:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        is_beside = _is_beside(top, folder)
        root = folder if is_beside else _root_elsewhere(top, module, watched)
        if not root or not (path := _source(root, name)):
            continue
        relative, content = path.relative_to(root).as_posix(), path.read_bytes()
        hashes[relative] = hash_source(content)
        if is_beside:
            files[relative] = content
            if top in HIDEABLE and "/" in relative:  # or our package of that name would win
                hashes.setdefault(f"{top}/__init__.py", hash_source(b""))
                files.setdefault(f"{top}/__init__.py", b"")
        else:
            elsewhere.add(top)
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        waiting += _imports(_parse(content, path), package)
    return Code(module, attribute, str(folder), files, included, sorted(elsewhere), hashes)


def _is_beside(top: str, folder: Path) -> bool:
    if _source(folder, top):
        return True
    # A folder without __init__.py counts only if nothing installed has its name.
    is_folder = (folder / top).is_dir()
    return is_folder and (top in HIDEABLE or not getattr(find_spec(top), "origin", None))


def _root_elsewhere(top: str, module: str, watched: Collection[str] | None) -> Path | None:
    """Find the folder that a package is imported from, unless it is a library."""
    if top == "__main__" or (watched is not None and top not in watched):
        return None
    spec = find_spec(top)
    location = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]), None)
    if not location:
        return None
    root = Path(location).parent
    is_library = root.name in LIBRARY_FOLDERS and top != module.partition(".")[0]
    return None if is_library and watched is None else root


def _source(root: Path, name: str) -> Path | None:
    *parents, last = name.split(".")
    candidates = (root.joinpath(*parents, file) for file in (f"{last}/__init__.py", f"{last}.py"))
    return next((path for path in candidates if path.is_file()), None)


def _parse(content: bytes, path: Path) -> ast.Module:
    try:
        return ast.parse(content)
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.msg}.") from None


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)
