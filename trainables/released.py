"""The shipped models as released, and the version under which their runs are stored.

Released code counts by its version number alone, so that refactoring it costs users no run. Code
that differs from the release, as after a user's edit, gets a version of its own.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).parent
SHARED_FILES = ("compiling.py", "seeding.py", "simd.py")


@dataclass(frozen=True)
class Release:
    """One model's entry. tests/models/test_released.py says what to do after changing a model."""

    version: int  # raise it with any change that can alter a result
    code: str  # `code_digest` of the released code
    # Never extend these. A later parameter is left out of an id while it is at its default.
    first_parameters: str


RELEASES = {
    "nmf": Release(
        version=1,
        code="d0a4aa3006efccc",
        first_parameters="theta lambda rank beta gamma k0 nh nw decode_steps short_lag long_lag "
        "clean_per_keyword stimuli test_every",
    ),
    "curiosity": Release(
        version=2,
        code="9ba301f1c32ee66",
        first_parameters="selection lr epochs batch_size hidden embedding batch_order",
    ),
}


def current_version(model: str) -> int:
    digest = code_digest(model)
    return RELEASES[model].version if digest == RELEASES[model].code else int(digest, 16)


def code_digest(model: str) -> str:
    """Hash a model's lines of code. Its data/ folder counts through the data's own hash."""
    digest = hashlib.sha256()
    files = [*sorted((PACKAGE / model).rglob("[!.]*.py")), *map(PACKAGE.joinpath, SHARED_FILES)]
    for file in (file for file in files if file.parent.name != "data"):
        for line in file.read_bytes().splitlines():
            if line.strip() and not line.lstrip().startswith(b"#"):
                digest.update(line.rstrip() + b"\n")
    return digest.hexdigest()[:15]
