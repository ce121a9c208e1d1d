"""STORE/NAME/: a study's definition, and its tables rebuilt from the store."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from replicate.console import out
from replicate.ledger import Ledger
from replicate.plan import Plan, make_plan
from replicate.registry import find_analysis
from replicate.store import Store
from replicate.study import Study
from replicate.tables import build_tables
from trainables.contract import DataInfo, public_values
from trainables.errors import InputError, unknown_name
from trainables.files import read_text, write_whole
from trainables.parquet import write_table

DEFINITION = "study.json"


class Definition(BaseModel):
    study: Study
    data: DataInfo


class View:
    def __init__(self, store: Store, name: str) -> None:
        if not re.fullmatch(r"[^._/\\\0][^/\\\0]{0,99}", name):
            raise InputError(
                f"{name!r} cannot name a study's folder: use up to 100 characters, no slash, and "
                "no dot or underscore at the start. Choose another with --name."
            )
        self.name = name
        self.folder = store.root / name

    def check_is_ours(self) -> None:
        if (self.folder / DEFINITION).exists():
            self.definition()
        elif self.folder.is_file() or any(self.folder.glob("[!.]*")):
            raise InputError(f"{self.folder} holds files of no study. Choose another --name.")

    def definition(self) -> Definition:
        path = self.folder / DEFINITION
        try:
            return Definition.model_validate_json(read_text(path))
        except ValidationError as error:
            raise InputError(
                f"{path} is damaged. Remove its folder; the runs stay stored."
            ) from error

    def plan(self) -> Plan:
        definition = self.definition()
        return make_plan(definition.study, definition.data)

    def describe_replacement(self, plan: Plan) -> str | None:
        """What the folder shows now, if the plan does not cover it."""
        if not (self.folder / DEFINITION).exists():
            return None
        try:
            before = self.plan()
        except InputError:  # its parameters are no longer the model's
            return None
        if {run.id for run in before.runs} <= {run.id for run in plan.runs}:
            return None
        return (
            f"This replaces the tables and figures in {self.folder} ({len(before.runs)} runs on "
            f"{before.data.name} data). Their runs stay stored; --name keeps both."
        )

    @contextmanager
    def exclusive(self) -> Iterator[bool]:
        """Wait for any other command that runs this study; yield whether there was one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / ".lock").open("w") as lock:
            waited = False
            with suppress(OSError):  # some network file systems have no locks
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    out.print(f"Waiting for the command that is already running {self.name}.")
                    waited = True
                    fcntl.flock(lock, fcntl.LOCK_EX)
            yield waited

    def define(self, plan: Plan) -> None:
        """Claim the folder for a plan. Figures of what it held before must not outlive that."""
        definition = Definition(study=plan.study, data=plan.data)
        before = self.definition() if (self.folder / DEFINITION).exists() else definition
        if before != definition and (analysis := find_analysis(before.study.model)):
            analysis.remove_figures(self.folder)
        write_whole(self.folder / DEFINITION, definition.model_dump_json(indent=2).encode())

    def write_tables(self, ledger: Ledger) -> None:
        conditions = [public_values(condition.parameters) for condition in ledger.plan.conditions]
        # What was planned, so that an analysis can tell what a partial study lacks.
        header = {
            "parameters": {
                name: sorted({own[name] for own in conditions}) for name in conditions[0]
            },
            "planned_runs": len(ledger.plan.runs),
        }
        for name, table in build_tables(ledger).items():
            write_table(self.table_path(name), table, header)

    def table_path(self, name: str) -> Path:
        return self.folder / f"{name}.parquet"


def find_views(store: Store, name: str | None) -> list[View]:
    """The store's study of that name, or all of them."""
    names = sorted(path.parent.name for path in store.root.glob(f"[!._]*/{DEFINITION}"))
    if not names:
        raise InputError(f"the store {store.root} holds no study. Name another with --store.")
    if name is not None and name not in names:
        raise unknown_name(f"study in {store.root}", name, names)
    return [View(store, own) for own in names if name in (None, own)]
