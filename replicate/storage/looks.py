"""The looks that commands have taken at claims, as the store and a study's folder keep them."""

import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from replicate.storage.places import Place
from replicate.storage.store import Store

FOLDER = "looks"

log = logging.getLogger(__name__)


class Look(BaseModel):
    """One command's verdict on one claim in one setting.

    A claim is known by its question and by the values that it was judged on. So a look outlives
    any change of names or words, and ends with a change that gives other results.
    """

    model_config = ConfigDict(frozen=True)

    question: str  # a hash of the claim's kind, bounds, metrics, steps and ways of choosing
    values: str  # a short hash of each run's seed and value, with spaces between them
    conditions: int  # the runs that it read of each seed
    declared: tuple[int, ...] = Field(min_length=1)  # the numbers of seeds that it might have had
    taken: tuple[int, ...]  # those that it had
    candidates: int = 1  # of the study's search, in all its repeats
    is_open: bool
    taken_at: datetime
    claim: str = ""  # its words then, for a reader of the file

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.question, self.values, self.declared, self.candidates, self.is_open


def read_looks(store: Store) -> list[Look]:
    documents = store.documents(FOLDER).items()
    return merged(
        *(_parsed(content, store.file(f"{FOLDER}/{name}")) for name, content in documents)
    )


def read_looks_file(file: Place) -> list[Look]:
    try:
        return _parsed(json.loads(file.read() or b"{}"), file)
    except ValueError:
        log.warning(f"skipping {file}, which is damaged.")
        return []


def remember_looks(store: Store, looks: Sequence[Look]) -> None:
    """Write those that the store lacks, in a file that never changes."""
    known = {look.identity for look in read_looks(store)} if looks else set()
    if new := [look for look in looks if look.identity not in known]:
        content = encode_looks(new)
        digest = hashlib.sha256(content).hexdigest()[:12]
        store.file(f"{FOLDER}/{new[-1].taken_at:%Y%m%dT%H%M%S%f}-{digest}.json").write(content)


def encode_looks(looks: Iterable[Look]) -> bytes:
    return json.dumps({"looks": [look.model_dump(mode="json") for look in looks]}).encode()


def merged(*lists: Iterable[Look]) -> list[Look]:
    """Give each look once, in the order in which they were taken."""
    distinct: dict[tuple[Any, ...], Look] = {}
    for look in sorted((look for one in lists for look in one), key=lambda look: look.taken_at):
        distinct.setdefault(look.identity, look)
    return list(distinct.values())


def _parsed(document: Any, file: Place) -> list[Look]:
    try:
        return [Look.model_validate(look) for look in document.get("looks", ())]
    except (ValueError, TypeError, AttributeError):
        log.warning(f"skipping {file}, which is damaged.")
        return []
