"""The stored states of unfinished runs, and whether a run may go on from its own.

A model's state is one safetensors file. A function's or a command's is up to two sets of files,
which a manifest lists. Either counts only while all that the run had read is unchanged.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict

from replicate.reuse.freshness import InputCheck
from replicate.storage.input_lists import CODE, COMMAND_KEY, OBSERVED, InputList
from replicate.storage.store import Store, checkpoint_key, resume_key
from replicate.storage.writer import Writer
from trainables.reads.inputs import Inputs
from trainables.worker.messages import FileSet


class Checkpoints:
    """One command's view of the store's folder `checkpoints`."""

    def __init__(self, store: Store, writer: Writer) -> None:
        self._store, self._writer = store, writer
        self._names = set(store.file("checkpoints").entries())
        self.run_ids = {name.partition(".")[0].rstrip("/") for name in self._names}
        self._files: dict[str, set[str]] = {}  # the tokens that the store has, by run
        self.read_before: dict[str, Inputs] = {}  # by the runs that go on

    def state_is_usable(self, run_id: str, check: InputCheck, has_inputs: bool) -> bool:
        if f"{run_id}.safetensors" not in self._names:
            return False
        if content := self._store.file(_inputs_key(run_id)).read():
            inputs = InputList(**json.loads(content))
            if is_usable := check.accepts_changes or not check.compare(inputs):
                self._note_inputs(run_id, inputs)
            return is_usable
        return check.accepts_changes or not has_inputs

    def usable_sets(self, run_id: str, check: InputCheck) -> list[FileSet]:
        """Edited code never resumes from old code's files, not even with --accept-changes."""
        with suppress(ValueError, KeyError, TypeError):
            manifest = json.loads(self._store.file(_manifest_key(run_id)).read() or b"")
            inputs = InputList(**manifest["inputs"])
            if not check.compare(inputs).keys() - {COMMAND_KEY}:  # the id has its arguments
                self._note_inputs(run_id, inputs)
                return [FileSet(**one) for one in manifest["sets"]]
        return []

    def add_state(self, run_id: str, content: bytes, inputs: InputList | None) -> None:
        self._writer.put(checkpoint_key(run_id), content)
        if inputs:
            self._note_inputs(run_id, inputs)
            self._writer.put(_inputs_key(run_id), json.dumps(asdict(inputs)).encode())
        self._names.add(f"{run_id}.safetensors")
        self.run_ids.add(run_id)

    def note_file(self, run_id: str, token: str) -> None:
        self._tokens(run_id).add(token)
        self.run_ids.add(run_id)

    def add_sets(self, run_id: str, sets: Sequence[FileSet], inputs: InputList) -> None:
        """Write the manifest, and then delete the files that it no longer names."""
        if not set(sets[0].tokens.values()) <= self._tokens(run_id):  # one could not be kept
            return
        self._note_inputs(run_id, inputs)
        manifest = {"sets": list(map(asdict, sets)), "inputs": asdict(inputs)}
        self._writer.put(_manifest_key(run_id), json.dumps(manifest).encode())
        self._delete_files(run_id, but={token for one in sets for token in one.tokens.values()})

    def delete(self, run_id: str) -> None:
        self.run_ids.discard(run_id)
        for key in (checkpoint_key(run_id), _inputs_key(run_id), _manifest_key(run_id)):
            self._writer.delete(key)
        self._delete_files(run_id, but=())

    def _note_inputs(self, run_id: str, inputs: InputList) -> None:
        """A later attempt depends on these, though it may not read them again."""
        found = inputs.fingerprints.items()
        ours = (f"{CODE}:", *OBSERVED)
        self.read_before[run_id] = Inputs(
            {key: one for key, one in found if not key.startswith(ours)}
        )

    def _delete_files(self, run_id: str, but: Collection[str]) -> None:
        for token in self._tokens(run_id).difference(but):
            self._tokens(run_id).remove(token)
            self._writer.delete(resume_key(run_id, token))

    def _tokens(self, run_id: str) -> set[str]:
        if run_id not in self._files:
            folder, is_stored = (
                self._store.file(f"checkpoints/{run_id}"),
                f"{run_id}/" in self._names,
            )
            self._files[run_id] = set(
                self._writer.retry_during_outage(folder.entries) if is_stored else ()
            )
        return self._files[run_id]


def _inputs_key(run_id: str) -> str:
    return f"checkpoints/{run_id}.inputs.json"


def _manifest_key(run_id: str) -> str:
    return f"checkpoints/{run_id}.resume.json"
