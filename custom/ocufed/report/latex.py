"""A table as LaTeX, for a document that loads `booktabs` and `longtable`."""

from ocufed.report.table import Entry, Piece, Table

_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After the end of a row, LaTeX would read these as options of `\\`.
        "[": "{[}",
        "*": "{*}",
        "\N{EN DASH}": "--",
        "\N{MINUS SIGN}": "$-$",
        "\N{SUPERSCRIPT TWO}": r"\textsuperscript{2}",
    }
)


def escape(text: str) -> str:
    return " ".join(text.split()).translate(_ESCAPES)


def to_latex(table: Table, data_note: str) -> str:
    lines = [r"% Needs \usepackage{booktabs,longtable}", r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}"]
    for position, piece in enumerate(table.pieces):
        lines += _longtable(table, piece, continued=position > 0)
    notes = [rf"\textsuperscript{{{mark}}}{escape(note)}." for note, mark in table.marks.items()]
    below = " ".join(filter(None, [escape(data_note), escape(table.legend), *notes]))
    return "\n".join([*lines, rf"\noindent {below}\par", r"\endgroup", ""])


def _longtable(table: Table, piece: Piece, continued: bool) -> list[str]:
    count = len(piece.columns)
    layout = rf"p{{{0.84 / count:.2f}\linewidth}}" if table.prose else "r"
    caption = rf"\caption{{{escape(table.title)}}}\label{{tab:{table.name}}}\\"
    headings = [escape(name) if table.prose else _stacked(_heading_lines(name)) for name in piece.columns]
    heading = [r"\toprule", _line([escape(table.headings[1]), *headings]), r"\midrule"]
    lines = [r"\addtocounter{table}{-1}"] * continued + [rf"\begin{{longtable}}{{l{layout * count}}}"]
    lines += [*[caption] * (not continued), *heading, r"\endfirsthead", *heading, r"\endhead"]
    for group, rows in piece.groups:
        if group:
            lines.append(rf"\multicolumn{{{count + 1}}}{{l}}{{\textbf{{{escape(group)}}}}} \\*")
        lines += [
            _line([escape(row.label), *(_entry(table, entry) for entry in row.entries)]) for row in rows
        ]
    return [*lines, r"\bottomrule", r"\end{longtable}"]


def _heading_lines(name: str) -> list[str]:
    return [escape(line) for line in (name.rsplit(" ", 1) if len(name) > 12 else [name])]


def _entry(table: Table, entry: Entry) -> str:
    text = escape(entry.text) + (rf"\textsuperscript{{{table.marks[entry.note]}}}" if entry.note else "")
    return _stacked([text, escape(entry.detail)]) if entry.detail else text


def _stacked(lines: list[str]) -> str:
    inside = r"\\".join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{inside}\end{{tabular}}" if len(lines) > 1 else inside


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
