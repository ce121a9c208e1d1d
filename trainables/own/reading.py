"""Reads a command's metrics from what it has left: its output, and its files.

The worker reads while the command runs, and the driver reads the stored log and files again when a
study's patterns change. Both go through `MetricReader`, and so come to the same result.
"""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from trainables.contract import RESERVED, Result, matches
from trainables.own import metric_files
from trainables.own.command import PROMPT, Command
from trainables.own.curve import Curve, Diverged, OnStep
from trainables.own.metric_files import FORMS, Row, are_results, as_rows, form_of, read_rows
from trainables.own.numbers import AmbiguousError, compile_pattern, value_of
from trainables.own.step_log import ITEMS_PREFIX
from trainables.values import Scalar, flattened

RESUMED = "[The run was interrupted here, and resumed]"  # a line of the log
ATTEMPTS = "_attempts"  # the folder with the files of metrics from a run's earlier attempts
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
END_OF_A_BAR = re.compile(r"((?:it/s|s/it)[^\]\n]{0,999}\])")  # after which tqdm ends no line
MAX_DICT_LINES = 200
LINES_SHOWN = 5


class Files(NamedTuple):
    """The files that a run has written, by their path in its folder."""

    sizes: Mapping[str, int]
    read: Callable[[str], bytes]


class MetricReader:
    """Finds one run's metrics. docs/commands.md has the forms, and the order among them."""

    def __init__(
        self,
        command: Command,
        parameters: Collection[str],
        watched: Collection[str] | None = (),
        on_step: OnStep | None = None,
    ) -> None:
        self._named, self._given = command.metrics_from, {*parameters, "seed"}
        self._patterns = {name: compile_pattern(text) for name, text in command.patterns.items()}
        self._step_pattern = self._patterns.pop("step", None)
        self.printed = Curve("the command", parameters, watched, on_step)
        self._unread: list[bytes] = []
        self._has_begun = self._was_resumed = False
        self._step: Any = None
        self._matches: Counter[str] = Counter()
        self._dicts: list[list[Mapping[Any, Any]]] = [[]]  # of each attempt
        self._open_dict: list[str] = []
        self._lines_with_digits: deque[str] = deque(maxlen=LINES_SHOWN)
        self._ambiguous: dict[str, str] = {}

    def feed(self, output: bytes) -> None:
        """Take the next bytes of the log. This raises what `Curve.add_step` raises."""
        if (end := max(output.rfind(b"\n"), output.rfind(b"\r")) + 1) == 0:
            self._unread.append(output)
            return
        text = b"".join([*self._unread, output[:end]]).decode(errors="replace")
        self._unread = [output[end:]]
        text = END_OF_A_BAR.sub("\\1\n", ESCAPE_SEQUENCE.sub("", text))
        for line in filter(None, re.split(r"[\r\n]", text)):
            self._read_line(line)

    def curve(self, files: Files, is_whole: bool = False) -> tuple[Curve, str | None]:
        """Return the metrics so far, and where they are from unless that is patterns or JSON."""
        if self._named:
            names = [name for name in files.sizes if matches(name, self._named)]
            found = self._read_files(names, files, is_whole)
            return self._with_rows(found), ", ".join(self._named)
        if self._ambiguous or not (self.printed.is_empty or self._has_only_printed_settings()):
            return self.printed, None
        for form in FORMS:
            names = [name for name, size in files.sizes.items() if form_of(name) == form]
            if form.startswith("JSON"):
                names = [name for name in names if files.sizes[name] <= metric_files.MAX_JSON_BYTES]
            found = self._read_files(names, files, is_whole)
            if found := {
                name: rows
                for name, rows in found.items()
                if rows and (not form.startswith("JSON") or are_results(rows))
            }:
                shown = sorted({PurePosixPath(name).name for name in found})
                return self._with_rows(found), ", ".join(shown) if form.startswith("JSON") else form
        if not self.printed.is_empty:
            return self.printed, None
        rows = {
            str(attempt): as_rows(self._results_among(dicts))
            for attempt, dicts in enumerate(self._dicts)
        }
        return self._with_rows(rows), "printed dicts"

    def result(
        self, files: Files, wants_curve: bool, is_whole: bool = True
    ) -> tuple[Result, list[str]]:
        """Return the result of a run that has ended, and warnings about its patterns."""
        with suppress(Diverged):
            self.feed(b"\n")
        curve, source = self.curve(files, is_whole)
        result, warnings = curve.result(wants_curve), []
        for named in self._named:
            if not any(matches(name, [named]) for name in files.sizes):
                warnings.append(f"metrics_from: a run has written no file that matches {named}.")
        for name in self._patterns:
            if not self._matches[name]:
                warnings.append(f"[metrics] {name} matches no line of a run's output.")
            elif isinstance(value := result.metrics.get(name), str):
                warnings.append(f"[metrics] {name} matches {value[:60]!r}, which is no number.")
        if result.status == "ok" and self._ambiguous:
            name, text = next(iter(self._ambiguous.items()))
            return Result(
                error=f"[metrics] {name} meets {text}, whose comma may mark thousands or decimals. "
                "Print it without a comma, or say in the pattern what follows the number."
            ), warnings
        if result.status == "ok" and curve.is_empty:
            return Result(curve=result.curve, error=self._describe_absence(files)), warnings
        return replace(result, metrics_from=source), warnings

    def _read_line(self, line: str) -> None:
        if line == RESUMED:
            self._has_begun, self._was_resumed, self._step = False, True, None
            self.printed.begin_attempt()
            self._dicts.append([])
        elif not self._has_begun:
            self._has_begun = line.startswith(PROMPT)
        elif line.startswith(ITEMS_PREFIX):
            self.printed.add_items(json.loads(line.removeprefix(ITEMS_PREFIX)))
        elif not self._match_patterns(line):
            self._read_dict(line)
            if re.search(r"\d", line):
                self._lines_with_digits.append(line[:160])

    def _match_patterns(self, line: str) -> bool:
        if self._step_pattern and (match := self._step_pattern.search(line)):
            step = self._value("step", match)
            self._step = step if isinstance(step, float) else self._step
        found = [
            (name, match)
            for name, pattern in self._patterns.items()
            for match in pattern.finditer(line)
            if match[1] is not None
        ]
        for name, match in found:
            self._matches[name] += 1
            unnumbered = 0 if self._step_pattern else self._matches[name]
            step = unnumbered if self._step is None else self._step
            self.printed.add_step({"step": step, name: self._value(name, match)})
        return bool(found)

    def _value(self, name: str, match: re.Match[str]) -> float | str | None:
        try:
            return value_of(match)
        except AmbiguousError as error:
            self._ambiguous.setdefault(name, str(error))
            return None

    def _read_dict(self, line: str) -> None:
        """A JSON object on one line is a step. Any other dict counts only if nothing else does."""
        if line.lstrip().startswith("{") and not (self._open_dict and line.startswith(" ")):
            try:
                row, self._open_dict = self._renamed(flattened(json.loads(line))), []
            except ValueError:
                row, self._open_dict = {}, [line]
            if row := {name: value for name, value in row.items() if isinstance(value, Scalar)}:
                self.printed.add_step(row)
        elif 0 < len(self._open_dict) < MAX_DICT_LINES:
            self._open_dict.append(line)
        elif "{" in line:  # as in "epoch 3: {'loss': 0.2}"
            self._open_dict = [line[line.index("{") :]]
        text = "\n".join(self._open_dict) if line.rstrip().endswith("}") else ""
        if text and self.printed.is_empty and (found := metric_files.parse_dict(text)) is not None:
            self._dicts[-1].append(found)
            self._open_dict = []

    def _has_only_printed_settings(self) -> bool:
        is_one_line = self.printed.last_step == 1 and not self._matches
        return is_one_line and not are_results([self.printed.final])

    def _results_among(self, dicts: list[Mapping[Any, Any]]) -> Iterator[Mapping[Any, Any]]:
        """Leave out a configuration, which is printed once and has no metric's name."""
        times = Counter(frozenset(one) for one in {repr(one): one for one in dicts}.values())
        return (one for one in dicts if times[frozenset(one)] > 1 or are_results(as_rows([one])))

    def _read_files(self, names: list[str], files: Files, is_whole: bool) -> dict[str, list[Row]]:
        """Read them in the order in which they were begun, as far as their names tell."""
        states = [name for name in names if form_of(name) == "trainer_state.json"]
        found, headers = {}, dict[str, bytes]()
        for name in sorted(names, key=_in_order):
            content, own_name = files.read(name), _without_attempt(name)
            if name.endswith((".csv", ".tsv")):
                if name != own_name or not is_whole:  # its last line may be half written
                    content = content[: content.rfind(b"\n") + 1]
                first = content[: content.find(b"\n") + 1]
                # A resumed script appends to what it takes for its earlier file.
                is_headless = own_name in headers and not re.search(rb"[A-Za-z]{2}", first)
                content = headers[own_name] + content if is_headless else content
                headers.setdefault(own_name, first)
            found[name] = read_rows(name, content)
        newest = max(states, key=lambda name: len(found[name]), default=None)  # it has all before
        return {name: rows for name, rows in found.items() if name not in states or name == newest}

    def _with_rows(self, rows_by_file: Mapping[str, list[Row]]) -> Curve:
        """Add the rows to a copy of what was printed. A printed metric stays as it is."""
        on_step, self.printed.on_step = self.printed.on_step, None
        curve, self.printed.on_step = deepcopy(self.printed), on_step
        prefixes = _prefixes(rows_by_file)
        with suppress(Diverged):
            for file, rows in rows_by_file.items():
                if self._was_resumed:
                    curve.begin_attempt()
                latest: dict[str, float] = {}
                for row in map(self._renamed, rows):
                    step = row.pop("step", None)
                    row = {
                        prefixes.get((file, name), "") + name: value for name, value in row.items()
                    }
                    row = {
                        name: value for name, value in row.items() if name not in self.printed.final
                    }
                    if step is None:  # such as a test's results, after the last step
                        step = curve.last_step or 0
                        step += not step or any(curve.has(name, step) for name in row)
                    if self._was_resumed and any(latest.get(name, step) > step for name in row):
                        curve.begin_attempt()  # a later attempt has added to the same file
                    latest |= dict.fromkeys(row, step)
                    curve.add_step(row | {"step": step})
        return curve

    def _renamed(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Leave out what only repeats the run's parameters, and free the names of our columns."""
        return {
            f"reported_{name}" if name != "step" and name.lower() in RESERVED else name: value
            for name, value in row.items()
            if name not in self._given
        }

    def _describe_absence(self, files: Files) -> str:
        lines = [
            "No metric was found. The run is kept, and is read again without training once "
            "[metrics] has a pattern for its output, or metrics_from names a file."
        ]
        if self._lines_with_digits:
            lines += [
                "It printed, among others:",
                *(f"  {line}" for line in self._lines_with_digits),
            ]
        tables = [
            name
            for name in files.sizes
            if form_of(name) or name.endswith((".csv", ".tsv", ".json"))
        ]
        if tables:
            lines.append(f"These files may have metrics: {', '.join(sorted(tables)[:LINES_SHOWN])}")
        return "\n".join(lines)


def _in_order(name: str) -> tuple[bool, list[Any]]:
    parts = re.split(r"(\d+)", name)
    return not name.startswith(ATTEMPTS), [
        int(part) if at % 2 else part for at, part in enumerate(parts)
    ]


def _without_attempt(name: str) -> str:
    return re.sub(rf"^{ATTEMPTS}/\d+/", "", name)


def _prefixes(rows_by_file: Mapping[str, list[Row]]) -> dict[tuple[str, str], str]:
    """Set apart one name in several files, as `loss` in train/ and validation/, or in test.json.

    Files whose names differ only in their numbers continue each other.
    """
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for file, rows in rows_by_file.items():
        for name, value in (item for row in rows for item in row.items()):
            values[name][file].append(value)
    values.pop("step", None)

    prefixes: dict[tuple[str, str], str] = {}
    for name, by_file in values.items():
        if len(set(map(tuple, by_file.values()))) == 1:
            continue
        paths = {file: PurePosixPath(_without_attempt(file)) for file in by_file}
        stems = {file: "" if "tfevents" in file else path.stem for file, path in paths.items()}
        for labels in (stems, {file: path.parent.name for file, path in paths.items()}):
            if _differ_within_an_attempt(labels):
                prefixes |= {(file, name): f"{label}/" for file, label in labels.items()}
                break
    return prefixes


def _differ_within_an_attempt(labels: Mapping[str, str]) -> bool:
    kinds = defaultdict(set)
    for file, label in labels.items():
        kinds[file.removesuffix(_without_attempt(file))].add(re.sub(r"\d+", "", label))
    return any(len(found) > 1 for found in kinds.values())
