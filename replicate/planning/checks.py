"""Checks a study's claims and search against its model, before anything runs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from replicate.planning import claims
from replicate.planning.plan import Plan
from replicate.planning.sampling import AXIS
from replicate.planning.search_space import CANDIDATE_COLUMNS, Dimension, Search
from replicate.planning.study import Study, names_function
from replicate.planning.values import ParameterRules
from trainables.contract import RESERVED, Model, check_metric_names
from trainables.errors import InputError, unknown_name
from trainables.spec import ModelSpec


def check_study(study: Study, models: Sequence[Model[Any, Any]]) -> Study:
    """Return the study with the values in its claims spelt as in its runs."""
    rules = ParameterRules(*models)
    if all(model.metrics is not None for model in models):
        known = dict.fromkeys(metric for model in models for metric in model.metrics or ())
        for metric in unknown_metrics(study, known):
            raise unknown_name(f"{rules.name} metric", metric, known)
    for name in study.named_parameters():
        values = [variant[name] for variant in study.variants.values() if name in variant]
        for searched, dimension in (
            study.search.dimensions if study.search else study.sampled.items()
        ):
            values += dimension.extremes if searched == name else []
        if values[1:]:
            rules.distinct(name, values)  # as one column must hold them all
    if study.search:
        _check_space(study.search, study, rules)
    for name, dimension in study.sampled.items():
        _check_dimension(name, dimension, rules)
    for fit in study.sample.fit if study.sample else ():
        rules.all_canonical({name: one for name, one in fit.where.items() if name != "variant"})
        for name, value in fit.where.items():
            if isinstance(value, str) and value not in study.grid.get(name, [value]):
                raise unknown_name(f"{name} for a fit", value, study.grid[name])
    checked = []
    for claim in study.claims:
        try:
            checked.append(_canonical_claim(claim, study, rules))
            _check_chosen_step(claim, study, models)
        except InputError as error:
            raise InputError(f"the claim {claim.claim!r}: {error}") from None
    return study.model_copy(update={"claims": checked})


def unknown_metrics(study: Study, known: Collection[str]) -> list[str]:
    correlated = {name for claim in study.claims for name in claim.correlated}
    correlated &= set(study.named_parameters())
    # The value of a known name may be a dict, whose keys only a run can tell.
    roots = {metric: {metric, metric.partition(".")[0]} for metric in study.watched or ()}
    return [
        metric for metric, names in roots.items() if not names & {*known, "seconds", *correlated}
    ]


def check_columns(study: Study, model: Model[Any, Any], defaults: Collection[str]) -> None:
    """Refuse two columns whose names differ only in letter case: DuckDB would confuse them."""
    parameters = list(dict.fromkeys([*study.named_parameters(), *defaults]))
    columns = {name: name for name in (*RESERVED, *(CANDIDATE_COLUMNS if study.search else ()))}
    for name in parameters:
        if name.lower() in columns:
            raise InputError(
                f"a parameter cannot be called {name}: the results have a column "
                f"{columns[name.lower()]}, and some tools ignore letter case. Rename one."
            )
        columns[name.lower()] = name
    check_metric_names(model.name, model.metrics or (), parameters)


def check_dotted_names(study: Study, spec: ModelSpec) -> None:
    """Refuse `optim.lr` for a function that may look for that key, or for a dict `optim`."""
    if not (spec.signature and spec.signature.takes_any):
        return
    for name in study.named_parameters():
        if "." in name and (head := name.partition(".")[0]) not in spec.signature.arguments:
            raise InputError(
                f"{name} fills a dict {head}, and {spec.name} names no such argument. Add one "
                f"before its **, or call the parameter {name.replace('.', '_')}."
            )


def check_searchable(plan: Plan) -> None:
    """Refuse a search that test data would guide, or whose values a model cannot take."""
    if not (search := plan.study.search):
        return
    has_one_winner = not (search.variants or search.per_condition)
    for condition in plan.conditions:
        source, offered = plan.sources[condition.source], search.space_of(condition.variant)
        space = {name: one for name, one in offered.items() if name in source.rules.listed}
        if space or has_one_winner:  # or else the search runs nothing of this condition
            for metric in search.metrics:
                _check_search_metric(metric, source.model, condition.parameters)
        for name, dimension in space.items():
            _check_dimension(name, dimension, source.rules)


def _check_search_metric(metric: str, model: Model[Any, Any], parameters: Any) -> None:
    if metric == "seconds" or not model.may_guide_search(metric):
        allowed = [score for score in model.metrics or () if model.may_guide_search(score)]
        raise InputError(
            f"a search is scored on validation data alone, and {metric} is not such a score. "
            f"{model.name} has: {', '.join(allowed) or 'none'}."
        )
    model.check_measures(metric, parameters)


def _check_dimension(name: str, dimension: Dimension, rules: ParameterRules) -> None:
    rules.distinct(name, dimension.extremes)
    if rules.listed[name].takes_hook and any(map(names_function, dimension.extremes)):
        raise InputError(f"a space cannot choose among functions. Put {name} in [grid].")
    if rules.listed[name].kind is int and (dimension.uniform or dimension.log_uniform):
        raise InputError(f"{name} is a whole number: search it with integer or log_integer.")


def _check_space(search: Search, study: Study, rules: ParameterRules) -> None:
    for name in study.searched:
        if name not in rules.listed:
            raise unknown_name(f"{rules.name} parameter", name, rules.listed)
    cheaper = rules.all_canonical(search.early_stopping.fixed if search.early_stopping else {})
    if shared := cheaper.keys() & {*study.searched, *study.grid}:
        raise InputError(
            f"[search.early_stopping] fixes {min(shared)} for a candidate's first look, so it "
            "cannot be searched, an axis, or given with --set. Change it in [fixed] and there; "
            "`replicate init` copies a shipped study."
        )


def _canonical_claim(claim: claims.Claim, study: Study, rules: ParameterRules) -> claims.Claim:
    def canonical(name: str, values: Any) -> Any:
        if name == "variant":
            for variant in claims.listed(values):
                if variant not in list(study.variants):
                    raise unknown_name("variant", str(variant), study.variants)
        elif name not in claims.NOT_PARAMETERS:
            return rules.distinct(name, values)
        return values

    changes: dict[str, Any] = {
        key: {name: canonical(name, values) for name, values in selector.items()}
        for key, selector in claim.selectors.items()
    }
    for name in [*claim.pooled, *filter(None, [claim.over])]:
        if name not in (*rules.listed, "variant", "step", "model", "data"):
            raise unknown_name("parameter", name, rules.listed)
    if claim.across and claim.across not in (
        axes := [*study.grid, *["variant"] * bool(study.variants), *[AXIS] * bool(study.sample)]
    ):
        raise unknown_name("axis for across", claim.across, axes)
    return claim.model_copy(update=changes)


def _check_chosen_step(
    claim: claims.Claim, study: Study, models: Sequence[Model[Any, Any]]
) -> None:
    if "chosen" in claim.steps and not (claim.chosen_by or study.search):
        raise InputError(
            'without a search, step "chosen" needs a validation metric: '
            'chosen_by = { metric = "val_loss", better = "lower" }'
        )
    if (by := claim.chosen_by) and not all(model.may_guide_search(by.metric) for model in models):
        raise InputError(f"chosen_by takes a validation metric, not {by.metric}.")


def claims_on_other_steps(study: Study) -> Iterator[str]:
    """Name the claims that judge the last step, though the search tunes for the best one."""
    for claim in study.claims if study.search and study.search.step == "best" else ():
        if not claim.steps:
            yield (
                f"the search scores the best step, and the claim {claim.claim!r} the last. "
                'To judge the step that validation picks, add step = "chosen" to its selectors.'
            )


def unplanned_values(plan: Plan) -> Iterator[str]:
    """Name the values that claims need and the plan lacks, which are probably slips."""
    for claim in plan.study.claims:
        for selector in claim.selectors.values():
            for name in selector.keys() - {"variant", *claims.NOT_PARAMETERS}:
                planned = {condition.cells.get(name) for condition in plan.conditions}
                if not planned & set(selector[name]):
                    yield f"the claim {claim.claim!r} needs runs at {name} {selector[name]}."
