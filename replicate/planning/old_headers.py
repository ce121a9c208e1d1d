"""Brings the header of a study's folder from an earlier format to today's."""

from typing import Any

from replicate.planning.registry import MODELS, find_model

Content = dict[str, Any]
OLD_SEARCH_METHODS = {"sampler": "tpe", "winner": "best", "repeats": 1}


def upgraded(content: Any) -> Any:
    if not isinstance(content, dict):
        return content
    try:
        content = content if "sources" in content else _from_format_1(content)
        return content if "unit" in content else _from_format_2(content)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is no header of a study: {error!r}") from error


def _from_format_1(content: Content) -> Content:
    """Format 1 has one source. Its tables hold parts of the study, and no whole one."""
    if "axes" not in content:
        return content | {"sources": [] if content.get("source") else [content]}
    parts = ("model", "description", "variants", "search", "claims")
    study = {part: content[part] for part in parts}
    study["grid"] = {axis: content["parameters"].get(axis, []) for axis in content["axes"]}
    study["curves"] = None if content["has_curves"] else []
    data = {"hash": "", "kind": content["data_kind"], "path": None}
    return content | {"study": study, "data": data, "sources": [{"data": data}]}


def _from_format_2(content: Content) -> Content:
    """Format 2 spells out defaults that have changed since, and names no columns of items."""
    study, old_defaults = content["study"], [("over_items", False), ("paired", True)]
    claims = [
        {key: value for key, value in claim.items() if (key, value) not in old_defaults}
        for claim in study.get("claims", [])
    ]
    columns = find_model(study["model"]).item_columns if study["model"] in MODELS else {}
    search = study.get("search") and study["search"] | OLD_SEARCH_METHODS
    study = study | {"claims": claims, "search": search}
    return content | {"study": study, "item_columns": dict(columns)}
