"""What a study's folder says of itself, in study.json and in the metadata of each table."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field, model_validator

from replicate.planning.own_model import OwnModel
from replicate.planning.plan import IdScheme, Plan, expand_conditions, first_id_scheme
from replicate.planning.registry import find_model
from replicate.planning.study import Study
from trainables.contract import DataInfo, Evidence
from trainables.own.signature import public_name


class Generation(BaseModel):
    """Which records a study counted: those with these ids, and with these inputs."""

    ids: IdScheme
    parameters: list[str]  # that its model had
    inputs: list[str]


class Header(BaseModel):
    """What was planned and claimed: enough to find the runs in a store, and to judge the tables."""

    name: str = ""
    study: Study
    data: DataInfo
    source: str | None = None  # the name of a table from elsewhere, which no study here made
    by: list[str] = []  # the columns of that table whose values are always judged apart
    own_model: OwnModel | None = None
    model_version: int | None = None
    implied: dict[str, Any] = {}  # with the version, the `IdScheme` of its runs
    current_inputs: list[str] = []  # the input lists of the records that count
    outdated_inputs: list[str] = []  # and of those that no longer do
    replacing: Generation | None = None  # while the runs that take its place are unfinished
    command: str = ""
    study_file: str = ""  # its text, for the report
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    published_at: datetime | None = None  # once that command has written its report

    parameters: dict[str, list[Any]] = {}  # each with its planned values, in the study's order
    planned_runs: int = 0
    is_complete: bool = False
    evidence: Evidence = "original"
    verdict_caveat: str = ""
    departures: list[str] = []

    @classmethod
    def of_plan(cls, plan: Plan, **facts: Any) -> "Header":
        model, planned = plan.model, dict[str, dict[Any, None]]()
        for condition in plan.conditions:
            for name, value in condition.values.items():
                planned.setdefault(name, {})[value] = None
        caveats = [model.verdict_caveat, plan.study.caveat.rstrip(".")]
        return cls(
            study=plan.study,
            data=plan.data,
            own_model=plan.own_model,
            model_version=plan.ids.version,
            implied=plan.ids.implied,
            study_file=plan.study_file,
            parameters={name: list(values) for name, values in planned.items()},
            planned_runs=len(plan.runs),
            evidence=model.evidence(plan.data),
            verdict_caveat="; ".join(filter(None, caveats)),
            departures=list(model.departures),
            **facts,
        )

    def generation(self) -> Generation:
        signature = self.own_model.signature if self.own_model else None
        names = map(public_name, signature.arguments) if signature else self.parameters
        ids = IdScheme(self.model_version or 1, self.implied)
        # Format 1 names no inputs, and its records have none.
        return Generation(ids=ids, parameters=list(names), inputs=self.current_inputs or [""])

    def plan(self) -> Plan:
        """Rebuild the plan, far enough to name and tabulate its stored runs."""
        study, own_model = self.study, self.own_model
        model = own_model.without_code(study) if own_model else find_model(study.model)
        ids = IdScheme(self.model_version or model.version, self.implied)
        if not own_model:  # which may have gained parameters since
            ids = replace(ids, implied=first_id_scheme(model).implied | self.implied)
        conditions = expand_conditions(study, model)
        return Plan(study, model, self.data, conditions, own_model, self.study_file, ids)

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, content: Any) -> Any:
        """Tables of format 1 hold parts of the study, and no whole one."""
        if not isinstance(content, dict) or "axes" not in content:
            return content
        parts = ("model", "description", "variants", "search", "claims")
        study = {part: content[part] for part in parts}
        study["grid"] = {axis: content["parameters"].get(axis, []) for axis in content["axes"]}
        study["curves"] = None if content["has_curves"] else []
        return content | {
            "study": study,
            "data": {"hash": "", "kind": content["data_kind"], "path": None},
        }
