"""What a study's folder says of itself, in study.json and in the metadata of each table."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, get_args

from pydantic import BaseModel, Field

from replicate.planning.models import recall_spec
from replicate.planning.old_headers import upgraded
from replicate.planning.plan import Plan, expand_conditions
from replicate.planning.source import IdScheme, Source
from replicate.planning.study import Study
from trainables.contract import DataInfo, Evidence
from trainables.own.signature import public_name
from trainables.released import RELEASES
from trainables.values import as_cell


class Generation(BaseModel):
    """Which records of a model a study counted: those with these ids, and with these inputs."""

    ids: IdScheme
    parameters: list[str]  # that the model had
    inputs: list[str]


class Header(BaseModel):
    """What was planned and claimed: enough to find the runs in a store, and to judge the tables."""

    name: str = ""
    study: Study
    data: DataInfo
    source: str | None = None  # the name of a table from elsewhere, which no study here made
    by: list[str] = []  # the columns of that table whose values are always judged apart
    unit: str = "seed"  # what tells a condition's runs apart
    has_seeds: bool = True  # or else that table's rows are only numbered, and do not pair
    sources: list[Source] = []
    current_inputs: list[str] = []  # the input lists of the records that count
    outdated_inputs: list[str] = []  # and of those that no longer do
    accepted_inputs: dict[str, str] = {}  # of the current ones, those that have changed: in what
    # Whether the folder's tables are still an earlier command's, and this one's lie in unfinished/.
    keeps_last_tables: bool = False
    # By lineage, while the runs that take their place are unfinished.
    replacing: dict[str, Generation] = {}
    command: str = ""
    study_file: str = ""  # its text, for the report
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    published_at: datetime | None = None  # once that command has written its report

    parameters: dict[str, list[Any]] = {}  # each with its planned values, in the study's order
    planned_runs: int = 0
    is_complete: bool = False
    is_whole: bool = False  # every run has a row, though some may have failed
    is_pilot: bool = False
    overrides: str = ""  # the --set options that changed the study
    item_columns: dict[str, str] = {}  # by metric, where the two have different names
    evidence: Evidence = "original"
    verdict_caveat: str = ""
    departures: list[str] = []

    @classmethod
    def of_plan(cls, plan: Plan, **facts: Any) -> "Header":
        planned: dict[str, dict[Any, None]] = {}
        for condition in plan.conditions:
            for name, value in condition.cells.items():
                planned.setdefault(name, {})[as_cell(value)] = None
        sources = plan.sources
        caveats = [*(one.model.verdict_caveat for one in sources), plan.study.caveat.rstrip(".")]
        if plan.study.sample:  # a model's caveat speaks of its default settings
            caveats = caveats[-1:]
        evidence = [one.model.evidence(one.data) for one in sources]
        return cls(
            study=plan.study,
            data=plan.data,
            sources=[replace(one, spec=replace(one.spec, code=None)) for one in sources],
            study_file=plan.study_file,
            parameters={name: list(values) for name, values in planned.items()},
            planned_runs=len(plan.runs),
            is_pilot=plan.is_pilot,
            overrides=plan.overrides,
            item_columns={
                metric: column
                for one in sources
                for metric, column in one.model.item_columns.items()
            },
            evidence=max(evidence, key=get_args(Evidence).index),  # the weakest
            verdict_caveat="; ".join(filter(None, dict.fromkeys(caveats))),
            departures=list(
                dict.fromkeys(text for one in sources for text in one.model.departures)
            ),
            **facts,
        )

    @property
    def counts_searches(self) -> bool:
        """Whether a verdict's unit is the search, whose winner's seeds it averages first."""
        return self.study.repeats > 1

    @property
    def verdict_unit(self) -> str:
        return "search" if self.counts_searches else self.unit

    def generations(self) -> dict[str, Generation]:
        """By each model's lineage."""
        found = {}
        for source in self.sources:
            signature, shipped = source.spec.signature, source.spec.shipped
            names = set(map(public_name, signature.arguments) if signature else self.parameters)
            if shipped in RELEASES:  # format 1 and an unfinished search list no parameters
                names.update(RELEASES[shipped].first_parameters.split())
            found[source.keys.lineage] = Generation(
                ids=source.ids,
                parameters=sorted(names),
                inputs=self.current_inputs or [""],  # format 1 names none, as its records do
            )
        return found

    def plan(self) -> Plan:
        """Rebuild the plan, far enough to name and tabulate its stored runs."""
        sources = []
        for stored in self.sources:
            spec, ids = recall_spec(stored.spec, stored.keys, self.study), stored.ids
            if spec.shipped:  # which may have gained parameters since
                ids = replace(ids, implied=IdScheme.first_of(spec).implied | ids.implied)
            sources.append(replace(stored, spec=spec, ids=ids))
        plan = Plan(self.study, sources, expand_conditions(self.study, sources), self.study_file)
        return replace(plan, is_pilot=self.is_pilot, overrides=self.overrides)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Header":
        """Read a header of any released format."""
        return cls.model_validate_json(json.dumps(upgraded(json.loads(text))))
