"""A study's tables: all that verdicts and figures are made from."""

import html
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from trainables.contract import RESERVED, describe_data
from trainables.values import as_cell

if TYPE_CHECKING:  # `import replicate` must stay quick
    import pandas as pd

    from replicate.planning.header import Header
    from replicate.storage.looks import Look

NONE = "None"
OPTIONAL_TABLES = ("candidates", "search_runs", "search_curves", "settings", "fit_runs")
TABLES = ("runs", "curves", "items", "verdicts", *OPTIONAL_TABLES)


@dataclass(frozen=True, eq=False)
class Results:
    """A study's tables, or the part of them for one setting. A table that it lacks is empty."""

    folder: str
    header: "Header" = field(repr=False)
    runs: "pd.DataFrame" = field(repr=False)
    curves: "pd.DataFrame" = field(repr=False)
    items: "pd.DataFrame" = field(repr=False)
    verdicts: "pd.DataFrame" = field(repr=False)
    candidates: "pd.DataFrame" = field(repr=False)
    search_runs: "pd.DataFrame" = field(repr=False)
    search_curves: "pd.DataFrame" = field(repr=False)
    settings: "pd.DataFrame" = field(repr=False)
    fit_runs: "pd.DataFrame" = field(repr=False)
    missing: int = 0  # planned runs of the whole study that have no row yet
    looks: Sequence["Look"] = field(default=(), repr=False)  # that commands have taken at claims
    label: str = field(default="", repr=False)  # the values that set this part apart

    @property
    def is_complete(self) -> bool:
        """Whether every planned run is stored."""
        return self.header.is_complete

    @cached_property
    def planned(self) -> dict[str, list[Any]]:
        """The planned values of each parameter, and the variants' names."""
        return {"variant": list(self.header.study.variants)} | self.header.parameters

    @cached_property
    def varying(self) -> list[str]:
        """What sets conditions apart. A variant's and a search's parameters follow from these."""
        study = self.header.study
        implied = {name for variant in study.variants.values() for name in variant}
        implied.update(study.searched, study.sampled, ["sample"] if study.sample else ())
        # Several models differ in their defaults too, which makes no axis.
        has_own = any(source.spec.own_arguments for source in self.header.sources)
        others = ["variant"] if study.compares_models or has_own else self.planned
        names = dict.fromkeys([*study.grid, *others])
        return [name for name in names if self.planned.get(name, [])[1:] and name not in implied]

    @property
    def finished(self) -> "pd.DataFrame":
        return self.runs[self.runs["status"] == "ok"]

    @property
    def finished_curves(self) -> "pd.DataFrame":
        return self.select(self.finished).curves

    def select(self, runs: "pd.DataFrame") -> "Results":
        is_theirs = self.curves["run_id"].isin(runs["run_id"])
        return replace(
            self, runs=runs, curves=self.curves if is_theirs.all() else self.curves[is_theirs]
        )

    def split(self, axes: Sequence[str]) -> Iterator["Results"]:
        """Split by every other parameter that varies, so that no mean mixes two settings."""
        others = [name for name in self.varying if name not in axes]
        if not others:
            yield self
            return
        for values, runs in self.runs.groupby(others, sort=False):
            label = ",".join(f"{name}={value}" for name, value in zip(others, values, strict=True))
            yield replace(self.select(runs), label=label)

    def notes(self, counts_diverged: bool = True) -> list[str]:
        """List what must stand beside any result: the kind of data, runs left out, and caveats."""
        if source := self.header.source:
            notes = [f"From {source}."]
        else:
            names = self.runs.groupby("data_kind", sort=False)["data_name"].unique()
            kinds = [describe_data(str(kind), found) for kind, found in names.items()]
            notes = [f"Data: {'; '.join(filter(None, kinds))}."] if any(kinds) else []
        if self.label:
            notes.append(f"With {self.label}.")
        if self.header.is_pilot:
            notes.append("This is a pilot.")
        if self.missing:
            notes.append(f"The study is unfinished, with runs still to do: {self.missing}.")
        for status in ("diverged", "failed") if counts_diverged else ("failed",):
            if count := self.runs["run_id"][self.runs["status"] == status].nunique():
                notes.append(f"Left out: {count} of {self.runs['run_id'].nunique()} runs {status}.")
        return notes + self.accepted_changes + self.caveats

    @cached_property
    def accepted_changes(self) -> list[str]:
        """Say which runs were kept, with --accept-changes, from before an input changed."""
        if self.header.source or "accepted_changes" not in self.runs:
            return []
        return [
            f"{count} of {len(self.runs)} runs are from before a change to {names}."
            for names, count in self.runs["accepted_changes"].value_counts().items()
        ]

    @property
    def caveats(self) -> list[str]:
        if self.header.source:
            caveat = self.header.verdict_caveat
            return [f"{caveat[0].upper()}{caveat[1:]}."] if caveat else []
        caveats = [caveat for caveat in self.runs["caveat"].unique() if caveat]
        return [] if self.header.study.sample and caveats[1:] else caveats  # each names its setting

    @property
    def metrics(self) -> list[str]:
        """The final metrics that any finished run has."""
        ours = ("run_id", "seed", "status") if self.header.source else RESERVED
        names = [str(name) for name in self.runs if name not in ours and name not in self.planned]
        numeric = [name for name in names if self.runs[name].dtype.kind in "biuf"]
        return [name for name in numeric if self.finished[name].notna().any()]

    def for_analysis(self) -> "Results":
        """Give every run a value on every axis, as pandas can neither select nor group by null."""
        results, planned = self, self.header.parameters
        own = {name for source in self.header.sources for name in source.spec.own_arguments}
        for axis in self.header.study.grid:
            if self.header.study.compares_models or axis in own:
                results = results._repeated_along(axis)

        def label(table: "pd.DataFrame") -> "pd.DataFrame":
            names = [name for name in planned if None in planned[name] and name in table]
            return table.assign(**{name: table[name].astype(object).fillna(NONE) for name in names})

        named = {name: list(map(as_label, values)) for name, values in planned.items()}
        header = self.header.model_copy(update={"parameters": named})
        return replace(self, header=header, runs=label(results.runs), curves=label(results.curves))

    def _repeated_along(self, axis: str) -> "Results":
        """A model that lacks an axis stands beside each of the others' values on it."""
        runs, values = self.runs, self.header.parameters.get(axis)
        if runs.empty or not values:
            return self
        runs = runs if axis in runs else runs.assign(**{axis: None})
        is_null = runs[axis].isna()
        lacks = is_null.groupby([runs[key] for key in ("model", "variant") if key in runs])
        known = {value: value for value in values}  # a null has made its integers floats
        lists: Any = [
            values if is_lacking else [known.get(value)]
            for value, is_lacking in zip(runs[axis], lacks.transform("all"), strict=True)
        ]
        runs = runs.assign(**{axis: lists}).explode(axis, ignore_index=True).infer_objects()
        pairs = runs[["run_id", axis]].drop_duplicates()
        curves = self.curves.drop(columns=axis, errors="ignore").merge(pairs, on="run_id")
        return replace(self, runs=runs, curves=curves)

    def _repr_html_(self) -> str | None:
        """Show the report in a notebook."""
        from replicate.storage.locations import place

        if page := (place(self.folder) / "report.html").read():
            style = "width: 100%; height: 44em; border: 0; resize: vertical"
            return f'<iframe style="{style}" srcdoc="{html.escape(page.decode())}"></iframe>'
        return None


def as_label(value: Any) -> Any:
    """Return a parameter's value as verdicts and figures know it."""
    return NONE if value is None else as_cell(value)
