"""From a study to the runs that it names."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

from replicate.planning.sampling import claim_seeds
from replicate.planning.source import Source
from replicate.planning.study import SOURCE_KEYS, Study
from replicate.planning.values import ParameterRules
from trainables.contract import DataInfo, Run, public_values
from trainables.errors import InputError
from trainables.values import Value, as_cell, frozen

MAX_RUNS = 1_000_000


@dataclass(frozen=True)
class Condition:
    """One combination of parameter values, which is run once per seed."""

    parameters: Any
    variant: str = ""
    wants_curve: bool = False
    source: int = 0  # its position in the plan
    labels: Mapping[str, Any] = field(default_factory=dict)  # its model and data, where they vary
    repeat: int | None = None  # which of a study's independent searches it belongs to
    setting: int | None = None  # its number in a study's [sample]

    @cached_property
    def values(self) -> dict[str, Value]:
        return public_values(self.parameters)

    @property
    def cells(self) -> dict[str, Value]:
        """What sets it apart in a table."""
        return {**self.labels, **self.values}

    def changed(self, source: Source, values: Mapping[str, Any]) -> "Condition":
        """Change those of these parameters that its model has."""
        known = {name: value for name, value in values.items() if name in source.rules.listed}
        changed = {**self.values, **source.rules.all_canonical(known)}
        return replace(self, parameters=source.model.make_parameters(changed))


@dataclass(frozen=True)
class Plan:
    """A study with its models and data found, and its grid expanded into conditions."""

    study: Study
    sources: list[Source]
    conditions: list[Condition]
    study_file: str  # its text

    # These two are needed only to compute runs, and a plan read from a study's folder lacks them.
    wants_weights: bool = False
    sizes: Sequence[str] = ()  # each data set, and what the runs will use of it, in words

    is_pilot: bool = False
    overrides: str = ""  # the --set options that changed the study

    # The seeds of conditions that an open claim has asked more for, by their position.
    more_seeds: Mapping[int, int] = field(default_factory=dict)

    @property
    def model_names(self) -> str:
        return _joined(source.model.name for source in self.sources)

    @property
    def data(self) -> DataInfo:
        """The data set, or what can be said of several."""
        if len(infos := list(dict.fromkeys(source.data for source in self.sources))) == 1:
            return infos[0]
        hashes, kinds = _joined(one.hash for one in infos), _joined(one.kind for one in infos)
        return DataInfo(hashes, kinds, _joined(one.name for one in infos))

    @cached_property
    def entries(self) -> list[tuple[Run[Any], Condition]]:
        """Each planned run with its condition, seed by seed. The searches take seeds in turn."""
        study, by_seed = self.study, defaultdict(list)
        for position, one in enumerate(self.conditions):
            seeds = range(
                one.repeat or 0, self.more_seeds.get(position, study.seeds), study.repeats
            )
            for seed in seeds if one.setting is None else claim_seeds(one.setting, study.seeds):
                by_seed[seed].append(one)
        entries: list[tuple[Run[Any], Condition]] = []
        for seed, conditions in sorted(by_seed.items()):
            entries += zip(self.make_runs(conditions, [seed]), conditions, strict=True)
        return entries

    @cached_property
    def runs(self) -> list[Run[Any]]:
        return [run for run, _ in self.entries]

    def make_runs(self, conditions: Sequence[Condition], seeds: Iterable[int]) -> list[Run[Any]]:
        """Make the runs seed by seed, so that a partial study has every condition."""
        pairs = [(condition, self.sources[condition.source]) for condition in conditions]
        return [
            Run(
                source.run_id(condition.values, seed),
                condition.parameters,
                seed,
                condition.wants_curve,
                self.wants_weights and source.model.has_weights,
                self.study.keep,
                condition.source,
            )
            for seed in seeds
            for condition, source in pairs
        ]

    def label(self, run: Run[Any]) -> str:
        study = self.study
        values = {**_labels(study, self.sources[run.source]), **public_values(run.parameters)}
        if command := self.sources[run.source].keys.command:
            values |= {"model": " ".join(command.split()[:2])} if "model" in values else {}
        names = [*SOURCE_KEYS, *study.named_parameters()]
        shown = [key for key in names if key in values and key not in study.fixed]
        return " ".join([*(f"{key}={as_cell(values[key])}" for key in shown), f"seed={run.seed}"])


def _joined(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(texts))


def _labels(study: Study, source: Source) -> dict[str, str]:
    keys, labels = source.keys, {}
    if study.compares_models:
        labels["model"] = keys.model or keys.command or ""
    if study.varies("data") and keys.data and source.data.path:
        labels["data"] = keys.data
    return labels


def canonical_study(study: Study, rules: ParameterRules) -> Study:
    """Return the study with every value checked and spelt one way, and within the limit of runs."""
    curves = study.curves and [
        {name: rules.distinct(name, values) for name, values in selector.items()}
        for selector in study.curves
    ]
    checked = study.model_copy(
        update={
            "fixed": rules.all_canonical(study.fixed),
            "grid": {name: rules.distinct(name, values) for name, values in study.grid.items()},
            "variants": {
                name: rules.all_canonical(variant) for name, variant in study.variants.items()
            },
            "curves": curves,
        }
    )
    if (n_runs := count_runs(checked)) > MAX_RUNS:
        raise InputError(f"the study has {n_runs:,} runs, and the limit is {MAX_RUNS:,}.")
    return checked


def count_runs(study: Study) -> int:
    """Count the runs; with a search, `max_seeds` or several models, the most that it can take."""
    per_condition = study.looks[-1]
    if search := study.search:
        stopping = search.early_stopping
        first_look = stopping.seeds if stopping and not stopping.on_steps else 0
        per_condition *= search.replicate
        per_condition += study.repeats * search.candidates * (search.seeds + first_look)
    count = per_condition * math.prod(map(len, study.grid.values())) * (len(study.variants) or 1)
    for fit in study.sample.fit if study.sample else ():
        open_axes = [len(values) for name, values in study.grid.items() if name not in fit.where]
        count += fit.seeds * math.prod(open_axes) * (len(study.variants) or 1)
    return count * (study.sample.settings if study.sample else 1)


def expand_conditions(study: Study, sources: Sequence[Source]) -> list[Condition]:
    """Cross a canonical study's variants and grid. A parameter of a space gets a placeholder."""
    positions = {source.keys: position for position, source in enumerate(sources)}
    labels = [_labels(study, source) for source in sources]
    selectors = [{}] if study.curves is None else study.curves
    is_canonical = not (study.search or study.sample or study.compares_models)
    conditions: dict[Any, Condition] = {}
    for variant, changes in (study.variants or {"": {}}).items():
        space = study.search.space_of(variant) if study.search else study.sampled
        examples = {name: dimension.extremes[0] for name, dimension in space.items()}
        own_space = study.search.variants.get(variant, {}) if study.search else {}
        for values in product(*study.grid.values()):
            point = dict(zip(study.grid, values, strict=True))
            position = positions[study.source_keys(variant, point)]
            model, rules = sources[position].model, sources[position].rules
            given = {
                name: value if is_canonical else rules.canonical(name, value)
                for name, value in (study.fixed | examples | changes | point).items()
                if name not in SOURCE_KEYS and (name in rules.listed or name in changes | own_space)
            }
            rules.check_complete(given)
            condition = Condition(
                model.make_parameters(given), variant, False, position, labels[position]
            )
            cells = condition.cells
            wants_curve = any(
                all(cells.get(name) in frozen(allowed) for name, allowed in selector.items())
                for selector in selectors
            )
            # An axis that the model lacks gives the same condition again.
            identity = model.name, model.version, tuple(cells.items()), variant if own_space else ""
            first = conditions.setdefault(identity, replace(condition, wants_curve=wants_curve))
            if first.variant != variant:
                raise InputError(f"the variants {first.variant} and {variant} are one setting.")
    return list(conditions.values())
