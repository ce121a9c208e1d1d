"""Study files: their schema, where they are found, and the command line's overrides."""

import re
import tomllib
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from replicate.options import RunOptions
from replicate.planning import sampling
from replicate.planning.claims import ChosenBy, Claim
from replicate.planning.registry import HOOKS, MODELS
from replicate.planning.sampling import Fit, Sampling
from replicate.planning.search_space import MAX_SEEDS, Dimension, EarlyStopping, Search, Space
from trainables.errors import InputError, unknown_name
from trainables.files import read_text
from trainables.values import flattened

# Not imported, as the user's folder may have a search_spaces of its own.
SHIPPED = Path(__file__).parents[2] / "search_spaces"
SOURCE_KEYS = ("model", "command", "data")  # no parameters, though a variant may set them

DEFAULT_REPEATS = 5
TABLE_KEYS = ("by", "ignore")  # which only a file of claims for `replicate judge` has


class SourceKeys(NamedTuple):
    """The values of a study file that choose one model and one data set."""

    model: str = ""
    command: str | None = None
    hooks: tuple[str, ...] = ()  # a user's functions for a shipped model
    data: str | None = None
    variant: str = ""  # the one that names the command, if any does

    @property
    def lineage(self) -> str:
        """What stays the same when the user edits this model, or its command."""
        return "+".join([self.model, *self.hooks]) or f"${self.variant}"


class Study(BaseModel):
    """A study file. Parameter values stay as written; `ParameterRules` checks them."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    model: str = ""
    command: str | None = None  # in place of a model
    metrics: dict[str, str] = {}  # patterns that find them in the command's output
    metrics_from: list[str] = []  # patterns for the files in a run's folder that hold them
    description: str = ""
    data: str | None = None
    data_kind: str | None = None  # what results call an own model's data, unless --data replaces it
    caveat: str = ""  # shown beside every result
    include: list[str] = []  # files that travel with a user's model
    keep: list[str] | None = None  # patterns for the files of a run that are kept; None means all
    resume: bool | list[str] = False  # the files with which an interrupted run starts again
    observe: bool = True  # whether the kernel reports what a run reads, where it can
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)  # seconds per run
    seeds: int = Field(default=1, ge=1)
    max_seeds: int | None = Field(default=None, ge=2)  # open claims double their seeds up to this
    fixed: dict[str, Any] = {}
    grid: dict[str, list[Any]] = {}
    variants: dict[str, dict[str, Any]] = {}  # named settings, each crossed with the grid
    # The runs that are tested along the way: those that match an entry. None means all.
    curves: list[dict[str, Any]] | None = None
    search: Search | None = None
    sample: Sampling | None = None
    labels: dict[str, str] = {}  # how tables and figures name a metric, a parameter or a value
    claims_from: str | None = None
    claims: list[Claim] = []

    @field_validator("fixed", "grid", "metrics", "labels", mode="before")
    @classmethod
    def _join_nested_keys(cls, table: Any) -> Any:
        return flattened(table) if isinstance(table, dict) else table

    @field_validator("variants")
    @classmethod
    def _join_nested_keys_of_each(cls, variants: dict[str, Any]) -> dict[str, Any]:
        return {name: flattened(variant) for name, variant in variants.items()}

    @field_validator("resume", "metrics_from", mode="before")
    @classmethod
    def _name_files_of_the_run(cls, given: Any) -> Any:
        patterns = [given] if isinstance(given, str) else given
        for pattern in patterns if isinstance(patterns, list) else ():
            if not isinstance(pattern, str) or not pattern or pattern.startswith(("/", "~")):
                raise ValueError(f"name files by their path in the run's folder; got {pattern!r}.")
        return patterns

    @property
    def resumed_files(self) -> list[str]:
        return ["*"] if self.resume is True else self.resume or []

    @property
    def watched(self) -> list[str] | None:
        """The metrics by which a run can diverge: those that claims or a search use, or all."""
        named = [metric for claim in self.claims for metric in claim.needed_metrics]
        named += [fit.metric for fit in self.sample.fit] if self.sample else []
        return [*named, *(self.search.metrics if self.search else ())] or None

    @property
    def searched(self) -> list[str]:
        return list(dict(self.search.dimensions)) if self.search else []

    @property
    def sampled(self) -> Space:
        return self.sample.space if self.sample else {}

    @property
    def looks(self) -> tuple[int, ...]:
        """The numbers of seeds at which claims are judged."""
        looks = [self.seeds]
        while self.max_seeds and looks[-1] < self.max_seeds:
            looks.append(min(2 * looks[-1], self.max_seeds))
        return tuple(looks)

    @property
    def wanted_repeats(self) -> int:
        """The independent searches that it asks for. A claim needs several to judge their luck."""
        if not self.search:
            return 1
        return self.search.repeats or (DEFAULT_REPEATS if self.claims else 1)

    @property
    def repeats(self) -> int:
        """The independent searches that it has, each of which needs a seed in the replication."""
        is_replicated = self.search and self.search.replicate
        return min(self.wanted_repeats, self.seeds) if is_replicated else self.wanted_repeats

    def named_parameters(self) -> list[str]:
        in_variants = [name for variant in self.variants.values() for name in variant]
        names = dict.fromkeys(
            [*self.fixed, *self.grid, *in_variants, *self.searched, *self.sampled]
        )
        return [name for name in names if name not in SOURCE_KEYS]

    def varies(self, *keys: str) -> bool:
        """Whether the grid or a variant sets any of these."""
        return any(key in table for table in (self.grid, *self.variants.values()) for key in keys)

    @property
    def compares_models(self) -> bool:
        return self.varies("model", "command")

    @property
    def only_model(self) -> str:
        """The model, unless there may be several."""
        return "" if self.compares_models else self.model

    def source_keys(self, variant: str, point: Mapping[str, Any]) -> SourceKeys:
        """Find the model and the data of a variant's runs at a point of the grid."""
        changes = self.variants.get(variant, {})
        given = {**self.fixed, **changes, **point}
        is_replaced = "model" in given or "command" in given
        model = str(given.get("model", "")) if is_replaced else self.model
        hooks = map(given.get, MODELS[model].hooks if model in MODELS else ())
        return SourceKeys(
            model,
            given.get("command") if is_replaced else self.command,
            tuple(str(hook) for hook in hooks if names_function(hook)),
            str(given["data"]) if "data" in given else self.data,
            variant if "command" in changes else "",
        )

    def all_source_keys(self) -> list[SourceKeys]:
        deciding = (*SOURCE_KEYS, *HOOKS)
        axes = {name: values for name, values in self.grid.items() if name in deciding}
        points = [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]
        pairs = product(self.variants or [""], points)
        return list(dict.fromkeys(self.source_keys(variant, point) for variant, point in pairs))


def names_function(value: Any) -> bool:
    """Whether a hook's value is "FILE.py:FUNCTION", and not the name of a shipped rule."""
    return isinstance(value, str) and ":" in value


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}


def scripts_of(shipped: Path) -> list[Path]:
    return sorted(shipped.parent.glob(f"{shipped.stem}*.py"))


def find_study(name_or_path: str, folder: Path = Path()) -> Path:
    path = folder / Path(name_or_path).expanduser()
    if shipped := shipped_studies().get(name_or_path):
        _refuse_namesake(shipped, folder / shipped.name)
        return shipped
    if path.is_file():
        return path
    if path.suffix or len(Path(name_or_path).parts) > 1:
        raise InputError(f"there is no study file {path}.")
    if (folder / f"{name_or_path}.toml").is_file():
        raise InputError(f"unknown study {name_or_path!r}. Did you mean '{name_or_path}.toml'?")
    raise unknown_name("study", name_or_path, shipped_studies())


def _refuse_namesake(shipped: Path, local: Path) -> None:
    """Refuse a shipped study's name beside a file of that name, unless the two are the same."""
    pairs = [(path, local.with_name(path.name)) for path in (shipped, *scripts_of(shipped))]
    present = [(ours, theirs) for ours, theirs in pairs if ours.is_file() and theirs.is_file()]
    if local.is_file() and any(read_text(ours) != read_text(theirs) for ours, theirs in present):
        raise InputError(
            f"{shipped.stem} could mean your {local} or the shipped study {shipped}, and they "
            "differ. Name one of them by its path."
        )


def read_study(path: Path, content: Mapping[str, Any] | None = None) -> Study:
    """Read a study file, or take `content` as if it stood in one."""
    study = _validate(_read(path) if content is None else content, str(path))
    study = _with_borrowed_claims(study, path)
    for variant in study.variants.values() or [{}]:
        own = [key for key in ("model", "command") if key in variant or key in study.grid]
        if len(own or list(filter(None, [study.model, study.command]))) != 1:
            raise InputError(
                f"{path}: a study, or each variant, needs either a model or a command."
            )
    if (study.metrics or study.metrics_from) and not (study.command or study.varies("command")):
        key = "[metrics]" if study.metrics else "metrics_from"
        raise InputError(f"{path}: {key} reads a command's output, and there is no command.")
    if study.max_seeds and (study.max_seeds < study.seeds or not study.claims):
        raise InputError(f"{path}: max_seeds must be at least seeds, and needs claims to settle.")
    if study.search and (study.search.repeats or 0) > study.repeats:
        raise InputError(f"{path}: each of the search's repeats needs a seed. Raise seeds.")
    return study


def read_claims(source: Path | Mapping[str, Any]) -> tuple[Study, list[str], list[str]]:
    """Read a file of claims, or a study's. Return them, and the columns in `by` and `ignore`."""
    content = _read(source) if isinstance(source, Path) else dict(source)
    origin = str(source) if isinstance(source, Path) else "the claims"
    columns = {key: content.pop(key, []) for key in TABLE_KEYS}
    for key, names in columns.items():
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise InputError(f'{origin}: {key} takes a list of columns, such as ["dataset"].')
    study = _validate(content, origin)
    if isinstance(source, Path):
        study = _with_borrowed_claims(study, source)
    if not study.claims:
        raise InputError(f"{origin} has no [[claims]].")
    if study.model or study.command:  # the rest of a study file describes runs of its own
        study = Study(model=study.only_model, claims=study.claims, labels=study.labels)
    else:
        study = Study(
            claims=study.claims,
            description=study.description,
            caveat=study.caveat,
            labels=study.labels,
        )
    return study, columns["by"], columns["ignore"]


def _with_borrowed_claims(study: Study, path: Path) -> Study:
    if study.claims_from is None:
        return study
    # A copy of a shipped study may take its claims from the original.
    original = shipped_studies().get(path.stem) if study.claims_from == path.stem else None
    file = original or find_study(study.claims_from, path.parent)
    content = {key: value for key, value in _read(file).items() if key not in TABLE_KEYS}
    source = _validate(content, str(file))
    if not source.claims:
        raise InputError(f"{path}: claims_from: {study.claims_from} has no [[claims]] of its own.")
    return study.model_copy(update={"claims": [*source.claims, *study.claims]})


def is_pilot(study: Study, options: RunOptions) -> bool:
    """Whether the command asks for at most a quarter of the seeds that the study declares."""
    return options.seeds is not None and 4 * options.seeds <= study.seeds


def override(study: Study, options: RunOptions) -> Study:
    """Apply --seeds, --set and --timeout. A pilot adds no seeds."""
    values = options.axes
    if options.data and ("data" in values or study.varies("data")):
        raise InputError("--data cannot replace several data sets. Use --set data=PATH.")
    changes = {
        "fixed": {key: value for key, value in study.fixed.items() if key not in values},
        "grid": study.grid | dict(values),
        "seeds": study.seeds if options.seeds is None else options.seeds,
        "max_seeds": None if is_pilot(study, options) else study.max_seeds,
        "timeout": study.timeout if options.timeout is None else options.timeout,
    }
    return _validate(dict(study) | changes, "the command line")


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def _validate(content: Mapping[str, Any], origin: str) -> Study:
    try:
        study = Study.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{origin}: {_explain(error)}") from None
    for key, values in study.grid.items():
        if not values:
            raise InputError(f"{origin}: the axis {key} is empty.")
    in_variants = {name for variant in study.variants.values() for name in variant}
    tables = [
        ("[fixed]", "[grid]", study.fixed.keys() & study.grid),
        ("[variants]", "[grid] or --set", in_variants & set(study.grid)),
    ]
    if search := study.search:
        tables += [
            ("[search.space]", "[fixed]", study.fixed.keys() & search.space),
            ("[search.space]", "[grid] or --set", study.grid.keys() & search.space),
            ("[search.space]", "[variants]", in_variants & set(search.space)),
        ]
        started = [str(point["variant"]) for point in search.start if "variant" in point]
        if unknown := [name for name in (*search.variants, *started) if name not in study.variants]:
            cause = unknown_name("variant", unknown[0], study.variants)
            raise InputError(f"{origin}: [search]: {cause} [variants] declares them.")
        if started and not (search.variants or search.per_condition):
            raise InputError(f"{origin}: a start names a variant, but one winner serves them all.")
        if search.seeds > MAX_SEEDS and study.repeats > 1:
            raise InputError(f"{origin}: a search with repeats takes up to {MAX_SEEDS:,} seeds.")
        for name, space in search.variants.items():
            title = f"[search.variants.{name}]"
            tables.append((title, "[grid] or --set", study.grid.keys() & space))
            tables.append((title, f"the variant {name}", study.variants[name].keys() & space))
    if study.sample:
        _check_sample(study, origin)
        elsewhere = {
            *study.fixed,
            *study.grid,
            *in_variants,
            *(name for fit in study.sample.fit for name in fit.where),
        }
        tables.append(("[sample.space]", "another table or --set", elsewhere & set(study.sampled)))
    for first, second, shared in tables:
        if shared:
            raise InputError(f"{origin}: {min(shared)} is in both {first} and {second}.")
    for key in SOURCE_KEYS:
        if key in (*study.fixed, *study.searched, *study.sampled):
            raise InputError(f"{origin}: {key} belongs above the first [table], or in a variant.")
        values = [*study.grid.get(key, ()), *(one.get(key, "") for one in study.variants.values())]
        if not all(isinstance(value, str) for value in values):
            raise InputError(f"{origin}: {key} takes text.")
    if "command" in study.grid:
        raise InputError(f"{origin}: give each command a variant, which names it in the results.")
    for name in study.variants:
        if not re.fullmatch(r"[\w .=+-]{1,60}", name):
            raise InputError(
                f"{origin}: name a variant with letters, digits, _ . = + - ({name!r})."
            )
    if study.search and not study.search.replicate and (study.claims or study.claims_from):
        raise InputError(f"{origin}: claims are judged on a replication, and replicate is false.")
    return study


def _check_sample(study: Study, origin: str) -> None:
    if study.search or study.max_seeds or study.seeds > sampling.MAX_SEEDS:
        raise InputError(
            f"{origin}: [sample] takes no [search] or max_seeds, and up to "
            f"{sampling.MAX_SEEDS} seeds."
        )
    if sampling.AXIS in study.named_parameters():
        raise InputError(f"{origin}: with [sample], no parameter can be called {sampling.AXIS}.")
    for claim in study.claims:
        if claim.across != sampling.AXIS and not claim.correlated:
            raise InputError(
                f'{origin}: with [sample], the claim {claim.claim!r} needs across = "sample".'
            )


def _explain(error: ValidationError) -> str:
    problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    parts = problem["loc"]
    path = [f"#{part + 1}" if isinstance(part, int) else part for part in parts]
    if problem["type"] == "extra_forbidden":
        schemas: dict[Any, type[BaseModel]] = {
            (): Study,
            ("search",): Search,
            ("search", "early_stopping"): EarlyStopping,
            ("sample",): Sampling,
        }
        of_claims = ChosenBy if "chosen_by" in parts[:-1] else Claim
        schema = schemas.get(parts[:-1], of_claims if parts[0] == "claims" else Dimension)
        schema = Fit if parts[:2] == ("sample", "fit") else schema
        where = f"{'.'.join(path[:-1])}: " if parts[1:] else ""
        is_top = path[-1] in Study.model_fields or (parts[1:] and path[-1] in TABLE_KEYS)
        hint = " It belongs above the first [table]." if is_top else ""
        if parts[0] == "claims" and path[-1] == "step":
            hint = " It belongs within `where`, `a` or `b`."
        return f"{where}{unknown_name('key', path[-1], schema.model_fields)}{hint}"
    if problem["type"] == "value_error":
        return f"{'.'.join(path)}: {problem['ctx']['error']}"
    got = "" if problem["type"] == "missing" else f"; got {problem['input']!r}"
    return f"{'.'.join(path)}: {problem['msg'].lower()}{got}."
