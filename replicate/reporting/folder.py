"""STORE/NAME/: a study's definition, and who may write there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from replicate.console import out
from replicate.own_model import OwnModel
from replicate.plan import Plan, expand_conditions
from replicate.registry import find_model
from replicate.store import Store
from replicate.study import Study
from trainables.contract import DataInfo, Model
from wordlearn_io.errors import InputError, unknown_name

DEFINITION = "study.json"


class Definition(BaseModel):
    study: Study
    data: DataInfo
    own_model: OwnModel | None = None
    model_version: int | None = None
    command: str = ""
    study_file: str = ""  # its text, for the report
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))

    def plan(self) -> Plan:
        own, study = self.own_model, self.study
        model: Model[Any, Any] = own.without_code(study) if own else find_model(study.model)
        model.version = self.model_version or model.version  # the runs that it stood for
        return Plan(study, model, self.data, expand_conditions(study, model))


class View:
    def __init__(self, store: Store, name: str) -> None:
        if not re.fullmatch(r"[^._/\\\0][^/\\\0]{0,99}", name):
            raise InputError(
                f"{name!r} cannot name a study's folder: use up to 100 characters, no slash, and "
                "no dot or underscore at the start. Choose another with --name."
            )
        self.name = name
        self.folder = store.root / name

    def definition(self) -> Definition | None:
        """None for a new folder. One that holds anything else is refused."""
        content = (self.folder / DEFINITION).read()
        if content is None:
            if self.folder.entries():
                raise InputError(f"{self.folder} holds files of no study. Choose another --name.")
            return None
        try:
            return Definition.model_validate_json(content)
        except ValidationError as error:
            raise InputError(
                f"{self.folder / DEFINITION} is damaged. Remove its folder; the runs stay stored."
            ) from error

    def define(self, definition: Definition) -> None:
        (self.folder / DEFINITION).write(definition.model_dump_json(indent=2).encode())

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        message = f"Waiting for the command that is already running {self.name}."
        with self.folder.lock(on_wait=lambda: out.print(message)):
            yield


def list_views(store: Store) -> list[View]:
    names = [name[:-1] for name in store.root.entries() if name[-1] == "/" and name[0] != "_"]
    return [View(store, name) for name in names if (store.root / name / DEFINITION).read()]


def find_views(store: Store, name: str | None) -> list[View]:
    """The store's study of that name, or all of them."""
    views = list_views(store)
    if not views:
        raise InputError(f"the store {store.root} holds no study. Name another with --store.")
    if name is not None and name not in (names := [view.name for view in views]):
        raise unknown_name(f"study in {store.root}", name, names)
    return [view for view in views if name in (None, view.name)]
