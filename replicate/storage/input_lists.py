"""The stored lists of what runs read, and the stored copies of their code."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

from replicate.storage.record import Record
from replicate.storage.store import Store
from trainables.errors import InputError
from trainables.hashing import hash_bytes
from trainables.own.code import COMMAND_MODULE, Code
from trainables.own.locations import import_path, is_users
from trainables.reads.fingerprints import ABSENT, FILE, MODULE, SHIPPED_MODEL
from trainables.reads.inputs import STORED_SUFFIXES
from trainables.reads.redaction import Redactor, is_private_file
from trainables.spec import ModelSpec, kind_of_old_name

CODE = "code"  # the kind of input for the files in `Code.hashes`
COMMAND_KEY = f"{CODE}:{COMMAND_MODULE}.py"
# In the list of every own model's run. Format 2's lists lack it, as they may lack inputs.
OBSERVED = {"observed:": "yes"}


@dataclass(frozen=True)
class InputList:
    """All that some runs depended on. It is stored once, however many runs share it."""

    fingerprints: dict[str, str]  # by KIND:NAME
    roots: list[str] = field(default_factory=list)  # the model's folder, and the import path
    code: dict[str, Any] = field(default_factory=dict)  # what `stored_code` needs

    @cached_property
    def id(self) -> str:
        return hash_bytes(json.dumps(asdict(self), sort_keys=True).encode())


class InputLists:
    """A store's lists, which are read when the first is needed."""

    def __init__(self, store: Store) -> None:
        self._store, self._known = store, dict[str, InputList | None]()

    def add(self, inputs: InputList) -> bool:
        """Take in a list, and return whether it is new to the store."""
        if self._known.get(inputs.id):
            return False
        self._known[inputs.id] = inputs
        return True

    def get(self, list_id: str) -> InputList | None:
        if list_id not in self._known:
            for batch in self._store.documents("inputs").values():
                for key in batch.keys() - self._known.keys():
                    self._known[key] = InputList(**batch[key])
        return self._known.setdefault(list_id, None)

    def of(self, record: Record) -> InputList | None:
        """Return a record's list, or None if nobody knows what that run read."""
        if record.inputs:
            return self.get(record.inputs)
        if kind_of_old_name(record.model)[0] != "shipped":
            return None
        return InputList({f"{SHIPPED_MODEL}:{record.model}": str(record.model_version)})


def current_roots(code: Code | None) -> list[str]:
    return [code.folder, *filter(is_users, import_path().split(os.pathsep))] if code else []


def make_archive(files: Mapping[str, bytes]) -> tuple[str, bytes]:
    """Return a key and a zip file. The same files always give the same bytes."""
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED, 1)
    return f"code/{hash_bytes(content.getvalue())}.zip", content.getvalue()


def stored_spec(record: Record, inputs: InputList | None) -> ModelSpec:
    """Say which model a record is of. A user's model still lacks its code."""
    facts = inputs.code if inputs else {}
    kind, shipped = (
        (facts["kind"], facts["shipped"]) if "kind" in facts else kind_of_old_name(record.model)
    )
    values = json.loads(record.parameters)
    hooks = [
        one
        for one in values.values()
        if kind == "hook" and ":" in str(one) and Path(one).name in record.model
    ]
    return ModelSpec(kind, record.model, shipped, parameters=list(values), hooks=hooks)


def paths_of(inputs: InputList, *of_kinds: str) -> list[str]:
    """List the absolute paths of a list's inputs of these kinds, without those that were absent."""
    keys = [key.partition(":") for key, value in inputs.fingerprints.items() if value != ABSENT]
    names = [name for kind, _, name in keys if kind in of_kinds]
    return [os.path.normpath(Path(inputs.roots[0], name)) for name in names]


def redactor_for(inputs: InputList) -> Redactor:
    """Gather the secrets that this machine has today, in the places where a run's could be."""
    redactor = Redactor()
    redactor.learn_from_disk(secret_holders(inputs))
    return redactor


def secret_holders(inputs: InputList) -> list[str]:
    files = [
        path
        for path in paths_of(inputs, FILE)
        if is_private_file(path) or path.lower().endswith(STORED_SUFFIXES)
    ]
    return [*paths_of(inputs, CODE, MODULE), *files]


def stored_code(store: Store, inputs: InputList, redactor: Redactor | None = None) -> Code:
    """Rebuild a user's model as it was when it had these inputs. `redactor` puts secrets back."""

    def unpack(part: str) -> dict[str, bytes]:
        file = store.file(inputs.code[part])
        try:
            with zipfile.ZipFile(BytesIO(file.read() or b"")) as archive:
                files = {name: archive.read(name) for name in archive.namelist()}
        except zipfile.BadZipFile as error:
            raise InputError(
                f"{file} is missing or damaged. --current uses today's code."
            ) from error
        if part == "beside" and "command" in inputs.code:  # its metrics were read again
            files[f"{COMMAND_MODULE}.py"] = inputs.code["command"].encode()
        if redactor and part == "elsewhere":
            redactor.learn_from_disk(f"/{name}" for name in files)
        return {name: redactor.restore(one) for name, one in files.items()} if redactor else files

    included = unpack("included")
    keys = [(key.partition(":"), value) for key, value in inputs.fingerprints.items()]
    return Code(
        inputs.code["module"],
        inputs.code["attribute"],
        inputs.roots[0],
        files=unpack("beside") | included,
        included=list(included),
        watched=[],
        hashes={name: value for (kind, _, name), value in keys if kind == CODE},
        earlier_sources={f"/{name}": source for name, source in unpack("elsewhere").items()},
    )
