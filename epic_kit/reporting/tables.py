"""Tables as CSV, Markdown and LaTeX. Whatever a name holds, it stays text in each."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

_NUMBERS = re.compile(r"[-+]?\d+\.\d+( to -?\d+\.\d+)?|-?")
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "[": "{[}",  # at the start of a row, this and the star would be taken for arguments of the line break before
    "*": "{*}",
}


def one_line(text: str) -> str:
    """With a space for every line break, control code, and byte of a file name that is not Unicode."""
    return "".join(character if character.isprintable() else " " for character in text)


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Numbers stay numbers. Text that a spreadsheet would run as a formula gets an apostrophe before it.

    So does such text after a semicolon, where Excel starts a new cell in many countries.
    """

    def cell(value: Any) -> Any:
        return re.sub(r"(^|;)(?=[\s\"]*[-+=@])", r"\1'", one_line(value)) if isinstance(value, str) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([*map(cell, row)] for row in (header, *rows))
    return text.getvalue()


def as_markdown(header: Sequence[str], rows: Iterable[Sequence[str]], notes: Sequence[str] = ()) -> str:
    lines = [f"| {' | '.join(map(_markdown, row))} |" for row in (header, *rows)]
    lines.insert(1, "|:--|" + "--:|" * (len(header) - 1))
    return "\n\n".join(["\n".join(lines), *map(_markdown, notes)]) + "\n"


def as_latex(header: Sequence[str], rows: Iterable[Sequence[str]], notes: Sequence[str] = ()) -> str:
    """A `tabular` to put into a `table`, with the notes as comments."""
    head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in (header, *rows))
    comments = [f"% {one_line(note)}" for note in (r"Needs \usepackage{booktabs}.", *notes)]
    begin = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
    return "\n".join([*comments, begin, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def _markdown(text: str) -> str:
    special = r"[\\`*_\[\]<>|&~$#@^]|:(?=\S)|(?<=www)\."  # the last two would make links and emoji
    return re.sub(special, r"\\\g<0>", one_line(text))


def _latex(text: str) -> str:
    if _NUMBERS.fullmatch(text):
        return re.sub(r"[-+](?=\d)", r"$\g<0>$", text)
    return re.sub(r"-(?=-)", "-{}", "".join(_LATEX.get(character, character) for character in one_line(text)))
