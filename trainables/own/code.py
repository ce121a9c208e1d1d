"""Finds the code that a model's results depend on, hashes it, and carries it to the workers.

A model only ever runs from the carried copy. So a file beside it that the hash misses is missing
there too, and gives an error instead of a stale result.
"""

import ast
import atexit
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module, invalidate_caches
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from trainables.errors import InputError

OURS = ("replicate", "trainables")  # on every node already
HIDEABLE = ("analysis", "search_spaces")  # ours too, but no worker needs them
LIBRARIES = {"site-packages", "dist-packages"}
COPY_PREFIX = "wordlearn-model-"
MAX_BYTES = 100 * 2**20
LEFT_BEHIND = (
    "Only modules named by an import statement travel with the model; list other files under "
    "`include` in the study file."
)

_installed: dict[str, Path] = {}  # the one copy that this process imports from
_known_path: list[str] = []  # sys.path before any of the model ran


@dataclass(frozen=True, eq=False)
class Code:
    module: str
    attribute: str
    files: Mapping[str, bytes]  # those that travel, by path within the model's folder
    included: Sequence[str]  # of `files`, those that the study named
    watched: Sequence[str]  # packages elsewhere that are hashed, and must be on every node
    digest: str

    def install(self, within: Path | None = None) -> Path:
        """Make the carried copy what this process imports, and return its folder."""
        if self.digest in _installed:
            return _installed[self.digest]
        folder = Path(tempfile.mkdtemp(prefix=COPY_PREFIX, dir=within))
        sys.path[:] = [entry for entry in sys.path if not is_carried_copy(Path(entry))]
        _installed.clear()
        _installed[self.digest] = folder
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        carried = {Path(name).parts[0].removesuffix(".py") for name in self.files if ".py" in name}
        for name in [name for name in sys.modules if name.partition(".")[0] in carried]:
            del sys.modules[name]
        sys.path.insert(0, str(folder))
        _known_path[:] = sys.path
        invalidate_caches()
        return folder

    def load(self) -> Any:
        self.install()
        return getattr(import_module(self.module), self.attribute)

    def refuse_unhashed_imports(self) -> None:
        """Those that the model reached by changing sys.path, which no reading of it can follow."""
        added = [Path(entry).resolve() for entry in sys.path if entry not in _known_path]
        for name, module in list(sys.modules.items()) if added else ():
            file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
            top = name.partition(".")[0]
            if (
                not file
                or top in (*self.watched, *OURS)
                or not LIBRARIES.isdisjoint(Path(file).parts)
            ):
                continue
            path = Path(file).resolve()
            if not path.is_relative_to(self.install().resolve()) and any(
                path.is_relative_to(folder / top) or path == folder / f"{top}.py"
                for folder in added
            ):
                raise InputError(
                    f"the model imports {path} by changing sys.path, so an edit there would go "
                    "unnoticed. Put its folder on PYTHONPATH, or move it beside the model."
                )

    def is_intact_here(self) -> bool:
        here = collect(self.install(), self.module, self.attribute, self.included, self.watched)
        return here.digest == self.digest


def is_carried_copy(folder: Path) -> bool:
    return folder.name.startswith(COPY_PREFIX)


def import_path() -> str:
    """Return the driver's import path, less the working folder, which nothing has hashed."""
    here, ours = Path.cwd().resolve(), Path(__file__).resolve().parents[2]
    entries = [Path(entry).resolve() for entry in sys.path]
    kept = [
        entry for entry in entries if entry == ours or not (entry == here or is_carried_copy(entry))
    ]
    return os.pathsep.join(map(str, kept))


def collect(
    folder: Path,
    module: str,
    attribute: str,
    included: Sequence[str],
    watched: Collection[str] | None = None,
) -> Code:
    """Follow import statements from `module` through the user's own code, running none of it."""
    if sum((folder / name).stat().st_size for name in included) > MAX_BYTES:
        raise InputError(f"the files under `include` pass {MAX_BYTES >> 20} MiB. Use `data`.")
    files = {name: (folder / name).read_bytes() for name in included}
    hashed = dict(files)
    waiting = [module, *(name[:-3].replace("/", ".") for name in files if name.endswith(".py"))]
    always = [module.partition(".")[0], *OURS]
    seen, elsewhere = set(), set()
    while waiting:
        name = waiting.pop()
        if not name or name in seen:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])
        top = name.partition(".")[0]
        is_beside = _is_beside(top, folder)
        root = folder if is_beside else _root_elsewhere(top, always, watched)
        if not root or not (path := _source(root, name)):
            continue
        relative, content = path.relative_to(root).as_posix(), path.read_bytes()
        tree = _parse(content, path)
        hashed[relative] = ast.unparse(tree).encode()  # comments and line ends change no result
        if is_beside:
            files[relative] = content
            if top in HIDEABLE and "/" in relative:  # or our package of that name would win
                files.setdefault(f"{top}/__init__.py", b"")
                hashed.setdefault(f"{top}/__init__.py", b"")
        else:
            elsewhere.add(top)
        waiting += _imports(tree, name if path.name == "__init__.py" else name.rpartition(".")[0])
    digest = hashlib.sha256(repr(sorted(hashed.items())).encode()).hexdigest()
    return Code(module, attribute, files, included, sorted(elsewhere), digest)


def _is_beside(top: str, folder: Path) -> bool:
    if top in OURS or top in sys.stdlib_module_names:
        return False
    if _source(folder, top):
        return True
    # A folder without __init__.py counts only if nothing installed has its name.
    is_folder = (folder / top).is_dir()
    return is_folder and (top in HIDEABLE or not getattr(find_spec(top), "origin", None))


def _root_elsewhere(
    top: str, always: Sequence[str], watched: Collection[str] | None
) -> Path | None:
    if top in sys.stdlib_module_names or (watched is not None and top not in watched):
        return None
    spec = None if top == "__main__" else find_spec(top)
    location = spec and next(iter(spec.submodule_search_locations or [spec.origin or ""]), None)
    if not location:
        return None
    root = Path(location).parent
    is_library = root.name in LIBRARIES and top not in always
    return None if is_library and watched is None else root


def _source(root: Path, name: str) -> Path | None:
    *parents, last = name.split(".")
    candidates = (root.joinpath(*parents, own) for own in (f"{last}/__init__.py", f"{last}.py"))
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
