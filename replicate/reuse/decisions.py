"""What has been decided about stored records: by a user's options, by `prune`, or by a search.

A record never changes. A decision is a file beside it, and so it outlives an interrupted command.
"""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from replicate.reuse.freshness import Changes
from replicate.storage.record import Record
from replicate.storage.store import Files, Store

SET_ASIDE = "set aside:"  # counts as a change, so that --accept-changes can undo it


class Decisions:
    """A store's decisions. A new one holds at once, and is returned as a file for the store."""

    def __init__(self, store: Store) -> None:
        self._set_aside: dict[str, str] = {}  # the latest such decision, by the record's key
        self._accepted: dict[str, list[Changes]] = defaultdict(list)
        self._pruned: dict[str, list[str]] = {}  # the names of deleted files, by their folder's key
        self._failed_alone: set[str] = set()  # the keys of records
        self.files_with_secrets: set[str] = set()  # their keys
        for name, decision in store.documents("decisions").items():
            self._apply(name, decision)

    def open_changes(self, record: Record, changes: Changes) -> Changes:
        """Add to a record's changes whether it was set aside, and take out those accepted."""
        if not self._set_aside and not (changes and self._accepted):
            return changes
        key = record.key
        if key in self._set_aside:
            changes = {SET_ASIDE: self._set_aside[key], **changes}
        for accepted in self._accepted.get(key, ()):
            changes = {name: now for name, now in changes.items() if accepted.get(name) != now}
        return changes

    def without_pruned(self, record: Record) -> Record:
        """Return a record whose files are deleted as one that never kept them."""
        if record.run_folder not in self._pruned:
            return record
        unkept = [*json.loads(record.unkept or "[]"), *self._pruned[record.run_folder]]
        return replace(record, run_folder=None, unkept=json.dumps(unkept))

    def was_alone(self, record: Record) -> bool:
        return record.key in self._failed_alone

    def note_failure_alone(self, record: Record) -> Files:
        """Keep that a search's run has failed again, with no other run beside it."""
        return self._decide({"failed_alone": [record.key]})

    def note_secrets(self, keys: list[str]) -> Files:
        """Keep that these files of runs hold a secret, which may be unknown by their export."""
        return self._decide({"with_secrets": keys})

    def prune(self, names_by_folder: dict[str, list[str]]) -> Files:
        return self._decide({"pruned": names_by_folder}) if names_by_folder else {}

    def set_aside(self, records: Iterable[Record]) -> Files:
        keys = [record.key for record in records]
        return self._decide({"set_aside": keys}) if keys else {}

    def accept(self, changed: Iterable[tuple[Record, Changes]]) -> Files:
        groups = defaultdict(list)
        for record, changes in changed:
            if changes not in self._accepted.get(record.key, ()):
                groups[tuple(changes.items())].append(record.key)
        accepted = [{"changes": dict(items), "records": keys} for items, keys in groups.items()]
        return self._decide({"accepted": accepted}) if accepted else {}

    def _decide(self, decision: dict[str, Any]) -> Files:
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{uuid.uuid4().hex[:8]}.json"
        self._apply(name, decision)
        return {f"decisions/{name}": json.dumps(decision).encode()}

    def _apply(self, name: str, decision: dict[str, Any]) -> None:
        self._set_aside |= dict.fromkeys(decision.get("set_aside", ()), name)
        self._failed_alone.update(decision.get("failed_alone", ()))
        self.files_with_secrets.update(decision.get("with_secrets", ()))
        self._pruned |= decision.get("pruned", {})
        for group in decision.get("accepted", ()):
            for key in group["records"]:
                self._accepted[key].append(group["changes"])
