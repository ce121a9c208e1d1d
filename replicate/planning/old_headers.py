"""Brings the header of a study's folder from an earlier format to today's."""

import ast
import hashlib
import json
from typing import Any

from replicate.planning.registry import MODELS, shipped_spec
from replicate.planning.study import SourceKeys, Study
from trainables.spec import ModelSpec, kind_of_old_name

Content = dict[str, Any]
OLD_SEARCH_METHODS = {"sampler": "tpe", "winner": "best", "repeats": 1}


def upgraded(content: Any) -> Any:
    if not isinstance(content, dict):
        return content
    try:
        content = content if "sources" in content else _from_format_1(content)
        content = content if "unit" in content else _from_format_2(content)
        return content if all("spec" in one for one in content["sources"]) else _with_specs(content)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it is no header of a study: {error!r}") from error


def version_in_format_1(spec: ModelSpec) -> int:
    """Hash an own model's files as format 1 did, whose stores hold no copy of them."""
    files = spec.code.files if spec.code else {}
    hashed = {
        name: ast.unparse(ast.parse(content)).encode() if name.endswith(".py") else content
        for name, content in files.items()
    }
    return int(hashlib.sha256(repr(sorted(hashed.items())).encode()).hexdigest()[:15], 16)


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
    columns = shipped_spec(study["model"]).model.item_columns if study["model"] in MODELS else {}
    search = study.get("search") and study["search"] | OLD_SEARCH_METHODS
    study = study | {"claims": claims, "search": search}
    return content | {"study": study, "item_columns": dict(columns)}


def _with_specs(content: Content) -> Content:
    """Earlier sources describe only an own model, and state no kind."""
    study = Study.model_validate_json(json.dumps(content["study"]))
    pairs = zip(study.all_source_keys(), content["sources"], strict=False)
    sources = [
        {
            "keys": keys,
            "spec": _spec(keys, old.get("own_model")) | {"parameters": study.named_parameters()},
            "data": old["data"],
            "ids": {"version": old.get("model_version") or 1, "implied": old.get("implied", {})},
        }
        for keys, old in pairs
    ]
    return content | {"sources": sources}


def _spec(keys: SourceKeys, own_model: Content | None) -> Content:
    name = own_model["name"] if own_model else keys.model
    kind, shipped = kind_of_old_name(name)
    if kind == "function" and own_model and not own_model["signature"]:
        kind = "class"
    return {"kind": kind, "name": name, "shipped": shipped, "rounds_whole_floats": True} | (
        own_model or {}
    )
