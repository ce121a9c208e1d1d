"""A table of text cells, header first, as terminal lines, Markdown or LaTeX."""

import re
from collections.abc import Sequence

from tabulate import LATEX_ESCAPE_RULES, tabulate

Rows = Sequence[Sequence[str]]

LATEX = str.maketrans(LATEX_ESCAPE_RULES | {"|": r"\textbar{}"})


def for_terminal(rows: Rows) -> str:
    return tabulate(rows, tablefmt="plain", disable_numparse=True)


def as_markdown(rows: Rows, caption: str) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$]", r"\\\g<0>", text)

    cells = [map(escape, row) for row in rows]
    return f"{tabulate(cells, 'firstrow', 'github', disable_numparse=True)}\n\n{escape(caption)}\n"


def as_latex(rows: Rows, caption: str) -> str:
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{caption.translate(LATEX)}}}",
        tabulate(rows, "firstrow", "latex_booktabs", disable_numparse=True),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
