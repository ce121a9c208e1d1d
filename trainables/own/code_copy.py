"""A copy of a user's code on disk, and importing from it.

A model runs from a copy, so that an edit cannot reach a study under way. The copy of /lab/model.py
is ROOT/lab/model.py, and so every path within the copy leads back to the user's.
"""

import atexit
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from importlib import import_module, invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from trainables.errors import InputError
from trainables.own.code import Code
from trainables.own.locations import COPY_PREFIX, is_copy, is_users


class CodeCopy:
    """The travelling files of a model, written out under a folder that stands for /."""

    def __init__(self, code: Code, within: Path) -> None:
        self.code = code
        self.root = within.resolve() / f"{COPY_PREFIX}copy"
        self.folder = self.root / code.folder.lstrip("/")

    def write(self) -> None:
        self.folder.mkdir(parents=True)
        for name, content in self.code.files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content)

    def in_users_terms(self, text: str) -> str:
        """Rewrite the paths in a traceback or a log, so that they name the user's files."""
        return text.replace(str(self.root), "")

    def enter(self) -> ModuleType:
        """Make this process one that runs the model as a script would, and import the model."""
        os.chdir(self.folder)
        os.environ["PWD"] = str(self.folder)
        sys.argv = [str(self.folder / f"{self.code.module}.py")]
        self._put_on_path()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        return import_module(self.code.module)

    @contextmanager
    def visit(self) -> Iterator[ModuleType]:
        """Import the model into a process that is not the model's own, and go back afterwards."""
        self._put_on_path()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        arguments, sys.argv = sys.argv, sys.argv[:1]
        try:
            with chdir(self.folder):
                yield import_module(self.code.module)
        finally:
            sys.meta_path.remove(self)
            sys.argv = arguments

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Find a module as Python does, and have the user's compiled from source."""
        spec = PathFinder.find_spec(name, path)
        if spec and type(spec.loader) is SourceFileLoader:
            origin = os.path.abspath(spec.loader.path)  # noqa: PTH100
            if is_copy(origin) or is_users(origin):
                spec.loader = _UsersLoader(name, origin, self.code.earlier_sources.get(origin))
        return spec

    def _put_on_path(self) -> None:
        """Take the place of any earlier copy, and of modules that have the same names."""
        files = self.code.files
        tops = {Path(name).parts[0].removesuffix(".py") for name in files if name.endswith(".py")}
        for name in [name for name in sys.modules if name.partition(".")[0] in tops]:
            del sys.modules[name]
        sys.path[:] = [str(self.folder), *(entry for entry in sys.path if not is_copy(entry))]
        invalidate_caches()


class _UsersLoader(SourceFileLoader):
    """Compiles from source each time: cached bytecode can miss an edit within the same second."""

    def __init__(self, name: str, path: str, earlier_source: bytes | None) -> None:
        super().__init__(name, path)
        self._earlier_source = earlier_source

    def get_code(self, fullname: str) -> Any:
        source = self._earlier_source
        return self.source_to_code(
            self.get_data(self.path) if source is None else source, self.path
        )


def load_class(code: Code) -> Any:
    """Import a user's `Model` class into the driver, which plans and loads the data with it."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = CodeCopy(code, folder)
    copy.write()
    try:
        with copy.visit() as module:
            return getattr(module, code.attribute)
    except (FileNotFoundError, ModuleNotFoundError) as error:
        cause = copy.in_users_terms(str(error))
        raise InputError(
            f"{cause}. A `Model` class needs `include` for what its import reads."
        ) from None
