"""A table of text cells, header first, as terminal lines, Markdown, CSV or LaTeX."""

import csv
import io
import math
import re
from collections.abc import Iterable, Sequence

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

Rows = Sequence[Sequence[str]]

MAX_DECIMALS = 6
WRAPPED_FROM_CHARACTERS = 30
ROWS_PER_PAGE = 25
CHARACTERS_PER_PAGE = 74  # across, in the text of LaTeX's article class
NUMBERS = re.compile(r"-|[-+]?[\d.]+(e[-+]?\d+)?( ±[\d.e+-]+)?")


class Bold(str):
    """A cell that stands out."""

    is_bold = True


def number_format(values: Iterable[float], margins: Iterable[float] = ()) -> str:
    """Choose one format for a column: two digits of its usual margin, or four of its values."""
    sizes, spreads = (
        sorted(abs(number) for number in numbers if math.isfinite(number) and number)
        for numbers in (values, margins)
    )
    if not sizes:
        return ".0f"
    # A margin that is only rounding says nothing about precision.
    spreads = [spread for spread in spreads if spread > 1e-9 * sizes[-1]]
    usual, digits = (spreads[len(spreads) // 2], 2) if spreads else (sizes[len(sizes) // 2], 4)
    decimals = max(digits - 1 - math.floor(math.log10(usual)), 0)
    if sizes[len(sizes) // 2] >= 0.01:
        decimals = min(decimals, MAX_DECIMALS)
    # Where values differ by orders of magnitude, as losses do, the smallest must not read as 0.
    decimals = max(
        decimals, -math.floor(math.log10(sizes[0])) if not spreads or sizes[0] > spreads[0] else 0
    )
    return f".{decimals}f" if decimals <= MAX_DECIMALS and sizes[-1] < 1e7 else ".2e"


def for_terminal(rows: Rows) -> str:
    return tabulate(rows, tablefmt="plain", disable_numparse=True)


def as_markdown(rows: Rows, caption: str) -> str:
    def escape(text: str) -> str:
        plain = re.sub(r"[\\`*_\[\]<>|&$]", r"\\\g<0>", " ".join(text.split()))
        return f"**{plain}**" if isinstance(text, Bold) else plain

    cells = [map(escape, row) for row in rows]
    return f"{tabulate(cells, 'firstrow', 'github', disable_numparse=True)}\n\n{escape(caption)}\n"


def as_csv(rows: Rows) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""

    def escape(text: str) -> str:
        is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not NUMBERS.fullmatch(text)
        return f"'{text}" if is_formula else text

    csv.writer(file := io.StringIO()).writerows(map(escape, row) for row in rows)
    return file.getvalue()


def as_latex(rows: Rows, caption: str) -> str:
    """Split a table that is too wide into several, each with the first column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    room, rest = CHARACTERS_PER_PAGE - min(widths[0], WRAPPED_FROM_CHARACTERS), widths[1:]
    count = len(rest) or 1
    if (
        rest
        and sum(rest) + len(rest) > room + 10
        and max(rest) <= WRAPPED_FROM_CHARACTERS
        and rows[0][0] != "Claim"
    ):
        count = math.ceil(count / math.ceil(count / (room // (max(rest) + 1))))
    starts = range(1, max(len(widths), 2), count)
    captions = [caption, *["The same table, with further columns."] * len(starts)]
    parts = ([[row[0], *row[start : start + count]] for row in rows] for start in starts)
    return "".join(map(_one_latex_table, parts, captions))


def _one_latex_table(rows: Rows, caption: str) -> str:
    def escape(text: str) -> str:
        plain = " ".join(text.split())
        latex = unicode_to_latex(plain, unknown_char_warning=False).replace("|", r"\textbar{}")
        if isinstance(text, Bold):
            return rf"\textbf{{{latex}}}"
        return f"{{}}{latex}" if latex.startswith(("[", "*")) else latex  # or \\ would take it

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    wide = sum(width > WRAPPED_FROM_CHARACTERS for width in widths)
    wrapped = rf">{{\raggedright\arraybackslash}}p{{{0.36 / max(wide, 1):.2f}\linewidth}}"
    columns = "".join(wrapped if width > WRAPPED_FROM_CHARACTERS else "l" for width in widths)
    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in rows)
    title, size = rf"\caption{{{escape(caption)}}}", r"\footnotesize\setlength{\tabcolsep}{3pt}"
    if len(rows) > ROWS_PER_PAGE:
        start = [f"{{{size}", rf"\begin{{longtable}}{{{columns}}}", title + r" \\"]
        start += [r"\toprule", header, r"\midrule\endfirsthead"]
        head, end = r"\midrule\endhead", [r"\end{longtable}}"]
    else:
        start = [r"\begin{table}", rf"\centering{size}", title, rf"\begin{{tabular}}{{{columns}}}"]
        head, end = r"\midrule", [r"\end{tabular}", r"\end{table}"]
    packages = r"% Needs \usepackage{array,booktabs,longtable}"
    return "\n".join([packages, *start, r"\toprule", header, head, *body, r"\bottomrule", *end, ""])
