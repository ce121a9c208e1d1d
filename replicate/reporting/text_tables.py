"""A table of text cells, header first, as terminal lines, Markdown or LaTeX."""

import re
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]

LATEX_WORDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def for_terminal(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_markdown(rows: Rows, caption: str) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&$]", r"\\\g<0>", text)

    header, *body = (f"| {' | '.join(map(escape, row))} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body, "", escape(caption), ""])


def as_latex(rows: Rows, caption: str) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\~^<>|&%$#_{}]", lambda hit: LATEX_WORDS.get(hit[0], "\\" + hit[0]), text)

    header, *body = (" & ".join(map(escape, row)) + r" \\" for row in rows)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}",
            r"\begin{table}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{escape(caption)}}}",
            rf"\begin{{tabular}}{{{'l' * len(rows[0])}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
            "",
        ]
    )
