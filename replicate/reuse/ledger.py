"""Planned minus stored."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from replicate.reuse.decisions import Decisions
from replicate.reuse.divergence import Watched, judged, was_ended_needlessly
from replicate.reuse.freshness import Changes, Check
from replicate.storage.input_lists import COMMAND_KEY
from replicate.storage.record import Record
from replicate.storage.store import Store
from trainables.contract import Run
from trainables.stopping import Stop, StopRule


class Ledger:
    """Planned runs beside their records: what is stored, what is outdated, and what is left.

    A ledger only reads the store. It changes when it is told of further runs or records, and it
    never plans, judges or writes.
    """

    def __init__(
        self, store: Store, checks: Sequence[Check], decisions: Decisions, watched: Watched = None
    ) -> None:
        """`checks` has one for each source of runs."""
        self.store, self.checks, self.decisions = store, checks, decisions
        self._watched = watched
        self.runs: dict[str, Run[Any]] = {}
        self.history: dict[str, list[Record]] = defaultdict(list)  # every record of each run
        self.records: dict[str, Record] = {}  # the one that counts
        # For a finished run of which no record counts: the last to have counted, and what changed.
        self.outdated: dict[str, tuple[Record, Changes]] = {}
        self.accepted: dict[str, tuple[Record, Changes]] = {}  # the same, with --accept-changes
        self.with_weights: set[str] = set()
        self._computed_now: set[int] = set()  # by `id`
        self._stops: dict[tuple[str, str | None, StopRule], Stop | None] = {}
        self._files_read = set(store.record_files())

    def track(self, runs: Sequence[Run[Any]], files: list[str] | None = None) -> None:
        """Add runs to those planned, and look them up in the store, or in these of its files."""
        if new := {run.id: run for run in runs if run.id not in self.runs}:
            self.runs |= new
            self._take(self.store.read(new.__contains__, files))

    def require(
        self, runs: Sequence[Run[Any]], files: list[str], needs_curves: bool
    ) -> list[Run[Any]]:
        """Track a search's runs, of which one that was stopped may be needed further later on.

        Unless curves are needed, none is computed again for its curve alone. Return the runs as
        they are then required.
        """
        self.track(runs, files)
        required = []
        for run in runs:
            record = self.records.get(run.id)
            is_bare = record is not None and record.status != "failed" and record.curve is None
            wanted = replace(run, wants_curve=needs_curves or (run.wants_curve and not is_bare))
            # Another contest may still wait for the same run, and then goes first.
            if self.runs[run.id] is run or self.is_stored(self.runs[run.id]):
                self.runs[run.id] = wanted
                self._choose(run.id)
            required.append(wanted)
        return required

    def refresh(self) -> None:
        """Take in what other commands have stored meanwhile."""
        new_files = set(self.store.record_files()) - self._files_read
        self._files_read |= new_files
        self._take(self.store.read(self.runs.__contains__, sorted(new_files)))

    def add(self, record: Record) -> None:
        """Take in a record that this command has computed, whose inputs need no check yet."""
        self._computed_now.add(id(record := judged(record, self._watched)))
        self.history[record.run_id].append(record)
        self._note_outputs(record)
        self._choose(record.run_id)

    def withdraw(self, record: Record, changes: Changes) -> None:
        """Stop counting a record."""
        self._computed_now.discard(id(record))
        self.outdated[record.run_id] = self.records.pop(record.run_id), changes

    def changes(self, record: Record) -> Changes:
        return self.decisions.open_changes(record, self._check(record).changes(record))

    def is_outdated(self, record: Record) -> bool:
        return id(record) not in self._computed_now and bool(self._check(record).changes(record))

    def accepted_changes(self, record: Record) -> str | None:
        is_old = record.status != "failed" and id(record) not in self._computed_now
        return self._check(record).accepted_changes(record) if is_old else None

    def all_records(self) -> list[Record]:
        return [record for history in self.history.values() for record in history]

    def entries(self) -> list[tuple[Run[Any], Record]]:
        """List the runs that have a record, in the plan's order."""
        return [(run, self.records[key]) for key, run in self.runs.items() if key in self.records]

    def with_status(self, status: str) -> list[tuple[Run[Any], Record]]:
        return [(run, record) for run, record in self.entries() if record.status == status]

    def is_stored(self, run: Run[Any]) -> bool:
        record = self.records.get(run.id)
        if record is None or not self._satisfies(record, run):
            return False
        return record.status != "ok" or not run.wants_weights or self._has_weights(run.id)

    def _satisfies(self, record: Record, run: Run[Any]) -> bool:
        """Whether a record has all the steps, the curve and the files that a run now asks for."""
        if record.status == "failed" or was_ended_needlessly(record, self._watched):
            return False
        if record.status == "stopped":
            return bool(run.stop and self.first_stop(record, run.stop))
        if record.status == "diverged":  # its curve tells whether it would have been stopped before
            return record.curve is not None or not run.stop
        has_files = not (record.unkept and any(map(run.keeps, json.loads(record.unkept))))
        return has_files and (record.curve is not None or not run.wants_curve)

    def _has_weights(self, run_id: str) -> bool:
        """A run has one file of weights. The last record to write it must still count."""
        writers = [
            one
            for one in self.history[run_id]
            if one.has_weights is not False and one.status == "ok"
        ]
        if not (writers and run_id in self.with_weights):
            return False
        last = max(writers, key=lambda record: record.finished_at)
        return (
            last is self.records[run_id] or id(last) in self._computed_now or not self.changes(last)
        )

    def has_failed_alone(self, run_id: str) -> bool:
        """Whether a run has no result, and has failed with nothing beside it, on today's inputs."""
        if run_id not in self.records or self.records[run_id].status != "failed":
            return False
        alone = filter(self.decisions.was_alone, self.history[run_id])
        return any(id(record) in self._computed_now or not self.changes(record) for record in alone)

    def first_stop(self, record: Record, rule: StopRule) -> Stop | None:
        """Apply a rule to a stored curve, which is read once though every batch asks again."""
        if (key := (record.key, record.inputs, rule)) not in self._stops:
            self._stops[key] = rule.first_stop(json.loads(record.curve or "{}"))
        return self._stops[key]

    def count_stored(self) -> int:
        return sum(map(self.is_stored, self.runs.values()))

    def disagreements(self) -> Iterator[tuple[Record, Record]]:
        """Yield another record and the one that counts, where equal inputs gave other results."""
        for run_id, history in self.history.items():
            counted = self.records.get(run_id) if history[1:] else None
            for other in history if counted and counted.has_ended else ():
                assert counted
                is_comparable = other.has_ended and (
                    other.inputs == counted.inputs or self._has_same_inputs(other, counted)
                )
                if is_comparable and not other.agrees_with(counted):
                    yield other, counted
                    break

    def _has_same_inputs(self, first: Record, second: Record) -> bool:
        """Whether both hold for today's inputs, as far as this ledger's check can tell."""
        check = self._check(first)
        return type(check) is not Check and not (check.changes(first) or check.changes(second))

    def _check(self, record: Record) -> Check:
        return self.checks[self.runs[record.run_id].source]

    def _note_outputs(self, record: Record) -> None:
        for check in self.checks if record.writes else ():
            check.add_outputs(json.loads(record.writes or ""))

    def _take(self, records: Iterable[Record]) -> None:
        touched = {}
        for record in map(self.decisions.without_pruned, records):
            touched[record.run_id] = self.runs[record.run_id].wants_weights
            self.history[record.run_id].append(judged(record, self._watched))
            self._note_outputs(record)
        if any(touched.values()):
            self.with_weights |= self.store.run_ids_in("weights")
        for run_id in touched:
            self._read_again(self.runs[run_id])
            self._choose(run_id)

    def _read_again(self, run: Run[Any]) -> None:
        """Add the records that a command's changed [metrics] give, where nothing else changed."""
        check, history = self.checks[run.source], self.history[run.id]
        if not check.rereader:
            return
        finished = [record for record in history if record.status != "failed"]
        done = {record.key for record in finished if COMMAND_KEY not in check.changes(record)}
        for record in sorted(finished, key=self._was_used, reverse=True):
            is_wanted = check.accepts_changes or self.changes(record).keys() == {COMMAND_KEY}
            if is_wanted and record.key not in done and (new := check.rereader.reread(record, run)):
                done.add(record.key)
                history.append(judged(new, self._watched))
                if self._was_used(record):
                    check.current.add(new.inputs or "")

    def _choose(self, run_id: str) -> None:
        """Decide which of a run's records counts."""
        run, valid, outdated = self.runs[run_id], [], []
        for record in self.history[run_id]:
            changes = {} if id(record) in self._computed_now else self.changes(record)
            if not changes:
                valid.append(record)
            elif record.status != "failed":
                outdated.append((record, changes))

        self.outdated.pop(run_id, None)
        if outdated and all(record.status == "failed" for record in valid):
            latest = max(
                outdated,
                key=lambda pair: (self._was_used(pair[0]), pair[0].finished_at, -len(pair[1])),
            )
            # Only what the study last used can be kept, or an older state could come back.
            check = self.checks[run.source]
            is_acceptable = self._was_used(latest[0]) or not check.current
            has_just_failed = any(id(record) in self._computed_now for record in valid)
            if check.accepts_changes and is_acceptable and not has_just_failed:
                self.accepted[run_id] = latest
                valid.append(latest[0])
            else:
                self.outdated[run_id] = latest

        def rank(record: Record) -> tuple[bool, int, float, bool, float]:
            """Prefer one that suffices, then finished, then early; of stopped ones, the longest."""
            time, is_short = record.finished_at.timestamp(), not self._satisfies(record, run)
            if record.status == "failed":
                return is_short, 2, 0, False, -time
            if record.status == "stopped":
                return is_short, 1, -len(record.curve or ""), False, time
            return (
                is_short,
                0,
                record.curve is None and run.wants_curve,
                not self._was_used(record),
                time,
            )

        if valid:
            self.records[run_id] = min(valid, key=rank) if valid[1:] else valid[0]
        else:
            self.records.pop(run_id, None)

    def _was_used(self, record: Record) -> bool:
        return (record.inputs or "") in self._check(record).current
