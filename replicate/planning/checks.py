"""Checks a study's claims and search against its model, before anything runs."""

from collections.abc import Collection, Iterator
from typing import Any

from replicate.planning import claims
from replicate.planning.plan import Plan
from replicate.planning.search_space import Search
from replicate.planning.study import Study
from replicate.planning.values import ParameterRules
from trainables.contract import Model
from trainables.errors import InputError, unknown_name


def check_study(study: Study, model: Model[Any, Any]) -> Study:
    """Return the study with the values in its claims spelt as in its runs."""
    rules = ParameterRules(model)
    if model.metrics is not None:
        check_metrics(study, model, model.metrics)
    if study.search:
        _check_search(study.search, study, model, rules)
    checked = []
    for claim in study.claims:
        try:
            checked.append(_canonical_claim(claim, study, rules))
        except InputError as error:
            raise InputError(f"the claim {claim.claim!r}: {error}") from None
    return study.model_copy(update={"claims": checked})


def check_metrics(study: Study, model: Model[Any, Any], known: Collection[str]) -> None:
    for metric in _named_metrics(study):
        if metric not in known and metric != "seconds":
            raise unknown_name(f"{model.name} metric", metric, known)


def _named_metrics(study: Study) -> Iterator[str]:
    yield from study.search.metrics if study.search else ()
    for claim in study.claims:
        yield from claim.metrics


def _check_search(
    search: Search, study: Study, model: Model[Any, Any], rules: ParameterRules
) -> None:
    for metric in search.metrics:
        if metric == "seconds" or not model.may_guide_search(metric):
            allowed = [score for score in model.metrics or () if model.may_guide_search(score)]
            raise InputError(
                f"a search is scored on validation data alone, and {metric} is not such a score. "
                f"{model.name} has: {', '.join(allowed) or 'none'}."
            )
    for name, dimension in search.space.items():
        rules.distinct(name, dimension.extremes)
        if rules.listed[name].kind is int and (dimension.uniform or dimension.log_uniform):
            raise InputError(f"{name} is a whole number: search it with integer = [LOW, HIGH].")
    cheaper = rules.all_canonical(search.early_stopping.fixed if search.early_stopping else {})
    if shared := cheaper.keys() & {*search.space, *study.grid}:
        raise InputError(
            f"[search.early_stopping] cannot fix {min(shared)}, which the study varies."
        )


def _canonical_claim(claim: claims.Claim, study: Study, rules: ParameterRules) -> claims.Claim:
    def canonical(name: str, values: Any) -> Any:
        listed = values if isinstance(values, list) else [values]
        if name == "variant":
            for variant in listed:
                if variant not in list(study.variants):
                    raise unknown_name("variant", str(variant), study.variants)
        elif name not in claims.NOT_PARAMETERS:
            return rules.distinct(name, values)
        return values

    changes: dict[str, Any] = {
        key: {name: canonical(name, values) for name, values in selector.items()}
        for key, selector in claim.selectors.items()
    }
    for name in [*claim.mean_over, *filter(None, [claim.over])]:
        if name not in (*rules.listed, "variant", "step"):
            raise unknown_name("parameter", name, rules.listed)
    return claim.model_copy(update=changes)


def unplanned_values(plan: Plan) -> Iterator[str]:
    """Name the values that claims need and the plan lacks, which are probably slips."""
    for claim in plan.study.claims:
        for selector in claim.selectors.values():
            for name in selector.keys() - {"variant", *claims.NOT_PARAMETERS}:
                planned = {condition.values.get(name) for condition in plan.conditions}
                if not planned & set(selector[name]):
                    yield f"the claim {claim.claim!r} needs runs at {name} {selector[name]}."
