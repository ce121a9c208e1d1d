"""A table of text cells, header first, as terminal lines, Markdown or LaTeX."""

import math
import re
from collections.abc import Iterable, Sequence

from pylatexenc.latexencode import unicode_to_latex
from tabulate import tabulate

Rows = Sequence[Sequence[str]]

MAX_DECIMALS = 6
WRAPPED_FROM_CHARACTERS = 30
ROWS_PER_PAGE = 25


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
        return re.sub(r"[\\`*_\[\]<>|&$]", r"\\\g<0>", " ".join(text.split()))

    cells = [map(escape, row) for row in rows]
    return f"{tabulate(cells, 'firstrow', 'github', disable_numparse=True)}\n\n{escape(caption)}\n"


def as_latex(rows: Rows, caption: str) -> str:
    def escape(text: str) -> str:
        plain = " ".join(text.split())
        latex = unicode_to_latex(plain, unknown_char_warning=False).replace("|", r"\textbar{}")
        return f"{{}}{latex}" if latex.startswith(("[", "*")) else latex  # or \\ would take it

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    wide = sum(width > WRAPPED_FROM_CHARACTERS for width in widths)
    wrapped = rf">{{\raggedright\arraybackslash}}p{{{0.36 / max(wide, 1):.2f}\linewidth}}"
    columns = "".join(wrapped if width > WRAPPED_FROM_CHARACTERS else "l" for width in widths)
    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in rows)
    title, size = rf"\caption{{{escape(caption)}}}", r"\footnotesize\setlength{\tabcolsep}{3pt}"
    if len(rows) > ROWS_PER_PAGE:
        start = [f"{{{size}", rf"\begin{{longtable}}{{{columns}}}", title + r" \\"]
        end = [r"\end{longtable}}"]
    else:
        start = [r"\begin{table}", rf"\centering{size}", title, rf"\begin{{tabular}}{{{columns}}}"]
        end = [r"\end{tabular}", r"\end{table}"]
    packages = r"% Needs \usepackage{array,booktabs,longtable}"
    return "\n".join(
        [packages, *start, r"\toprule", header, r"\midrule", *body, r"\bottomrule", *end, ""]
    )
