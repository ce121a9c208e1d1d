"""Which of the files that a run wrote go to the store."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainables.contract import Run
from trainables.worker.messages import Notice, RunFile
from trainables.worker.run_folder import Stamps

MAX_FILE_BYTES = 2**30  # a file passes through the driver's memory
MAX_FILES = 10_000


def keep_files(
    run: Run[Any], written: Stamps, folder: Path, unkept: list[str]
) -> Iterator[RunFile | Notice]:
    """Yield the files to keep, and a notice for any that cannot be. `unkept` gets the unwanted."""
    count = 0
    for path, (mode, size, _) in sorted(written.items()):
        name = os.path.relpath(path, folder).replace("../", "_parent/")
        name = os.fsencode(name).decode(errors="replace")
        if not run.keeps(name):
            unkept.append(name)
        elif not stat.S_ISREG(mode):
            yield Notice(f"warning: {name} is not kept, as it is a link or no regular file.")
        elif size > MAX_FILE_BYTES:
            yield Notice(
                f"warning: {name} is not kept, as it is larger than {MAX_FILE_BYTES / 2**30:g} "
                "GiB. Write such a file to an absolute path of its own, or leave it out of `keep`."
            )
        elif (count := count + 1) <= MAX_FILES:
            Path(path).chmod(mode | stat.S_IRUSR)
            yield RunFile(run.id, name, Path(path).read_bytes())
    if count > MAX_FILES:
        yield Notice(
            f"warning: of a run's {count:,} files, only the first {MAX_FILES:,} by name are kept. "
            "Choose some with `keep`, or write an archive."
        )
