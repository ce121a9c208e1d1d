"""Reads the number that a pattern has found in a line: whole, or not at all."""

import re
from contextlib import suppress

GROUP = re.compile(r"(?<!\\)\((?!\?)((?:[^()]|\(\?:[^()]*\))*)\)")
NUMBER = r"(?i:[-+]?(?:\b(?:nan|inf)\b|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))"
WHOLE_NUMBER = re.compile(NUMBER)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})(?![\d,]*\d)")
AMBIGUOUS = re.compile(r"[-+]?\d+,\d+(?![\d.]*\.\d|,\d|\d)")  # 1,200 or 0,93
WRAPPED = re.compile(rf"""(?:[\w.]+\(|["'\[(])*({NUMBER})[,;.%)\]}}|"']*""")  # tensor(0.3),


class AmbiguousError(ValueError):
    """A comma may mark thousands, decimals, or a second number."""


def compile_pattern(pattern: str) -> re.Pattern[str]:
    r"""Let a group for decimals, such as ([\d.]+), take any number. It would miss -1 and nan."""

    def widen(group: re.Match[str]) -> str:
        with suppress(re.error):
            if re.fullmatch(group[1], "0.5") and not re.fullmatch(group[1], "text"):
                return f"({NUMBER}|{group[1]})"
        return group[0]

    return re.compile(GROUP.sub(widen, pattern, count=1))


def value_of(match: re.Match[str]) -> float | str:
    """Return the group's number with all its digits, or its text if it is no number."""
    line, (start, end) = match.string, match.span(1)
    if not (WRAPPED.fullmatch(match[1]) or re.fullmatch(r"[-+]?[\d,.]+\W*", match[1])):
        return match[1]
    if not (found := WHOLE_NUMBER.search(line, start, end)):
        return match[1]
    start, is_open = found.start(), end == match.end()
    if line[start] in "0123456789.":  # the pattern may have begun within the number
        before = re.search(r"((?<![\w.])-)?(\d[\d,]*)?\.?\d*$", line[max(start - 40, 0) : start])
        if (
            before
            and before[0][-1:] != ","
            and (start == match.start() or before[0][-1:].isdigit())
        ):
            start -= (
                len(before[0]) if before[0] != "." or line[start - 2 : start - 1] in " =:" else 0
            )
    limit = len(line) if is_open else end
    if grouped := THOUSANDS.match(line, start, limit):
        return float(grouped[0].replace(",", ""))
    if unclear := AMBIGUOUS.match(line, start, limit):
        raise AmbiguousError(unclear[0])
    whole = WHOLE_NUMBER.match(line, start, limit)
    if not whole or re.match(r"[.,]?\d", line[whole.end() : end]):  # such as 1.2.3
        return match[1]
    return float(whole[0])
