"""A table as LaTeX, for a document that loads `booktabs` and `longtable`."""

import re
import unicodedata

from ocufed.report.table import Entry, Piece, Table

# The columns with intervals that fit the text of LaTeX's standard article.
_MOST_INTERVALS = 5
_SYMBOLS = {
    "\N{MINUS SIGN}": "-",
    "\N{MULTIPLICATION SIGN}": r"\times",
    "\N{MICRO SIGN}": r"\mu",
    **{"≥": r"\geq", "≤": r"\leq", "≠": r"\neq", "≈": r"\approx", "±": r"\pm", "°": r"^\circ", "→": r"\to"},
    **{"²": "^2", "³": "^3", "<": "<", ">": ">", "|": "|", "μ": r"\mu", "β": r"\beta"},
    "\N{GREEK SMALL LETTER ALPHA}": r"\alpha",
}
_ESCAPES = (
    {character: "\\" + character for character in "&%#"}
    # LaTeX's usual font lacks these: it draws a rule for `\_`, which no search or copy finds.
    | {character: rf"\texttt{{\char{ord(character)}}}" for character in '_~^\\"{}$'}
    # After the end of a row, LaTeX would read these as options of `\\`.
    | {"[": "{[}", "*": "{*}"}
    | {character: rf"${symbol}$\allowbreak{{}}" for character, symbol in _SYMBOLS.items()}
)
# What pdfLaTeX sets without a package: these, and ASCII letters with these accents.
_LETTERS = "ßæœøłÆŒØŁ\u0131\u2013\u2014\u2018\u2019\u201c\u201d\u2026"
_ACCENTED = re.compile("[A-Za-z][\u0300-\u0304\u0306-\u0308\u030a-\u030c\u0327]")
_PREAMBLE = [
    r"% Needs \usepackage{booktabs,longtable}. pdfLaTeX gives other scripts as [U+XXXX]; XeLaTeX sets them.",
    r"\begingroup\scriptsize\setlength{\tabcolsep}{3pt}",
    r"\ifdefined\Umathcode\def\ocufedchar#1#2{#1}\else\def\ocufedchar#1#2{{[}U+#2]\allowbreak{}}\fi",
]


def escape(text: str) -> str:
    """Return LaTeX that prints the text as it is, whatever characters it holds."""
    text = "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))
    # TeX joins these pairs into dashes and other marks.
    return re.sub(r"(?<=-)-|(?<=[!?`])`|(?<=')'", r"{}\g<0>", text)


def _character(character: str) -> str:
    if character in _ESCAPES or not character.isprintable():
        return _ESCAPES.get(character, "")
    latin = character.isascii() or _ACCENTED.fullmatch(unicodedata.normalize("NFD", character))
    # `\ocufedchar` is defined at the top of each file.
    return (
        character
        if latin or character in _LETTERS
        else rf"\ocufedchar{{{character}}}{{{ord(character):04X}}}"
    )


def to_latex(table: Table, data_note: str) -> str:
    """Return the table's LaTeX file, in several pieces if it is too wide for a page."""
    lines = list(_PREAMBLE)
    wide = any(entry.detail for row in table.rows for entry in row.entries)
    for position, piece in enumerate(table.pieces(_MOST_INTERVALS) if wide else table.pieces()):
        lines += _longtable(table, piece, continued=position > 0)
    notes = [rf"\textsuperscript{{{mark}}}{escape(note)}." for note, mark in table.marks.items()]
    below = " ".join(filter(None, [escape(data_note), escape(table.legend), *notes]))
    return "\n".join([*lines, rf"\raggedright {below}\par", r"\endgroup", ""])


def _longtable(table: Table, piece: Piece, continued: bool) -> list[str]:
    count = len(piece.columns)
    layout = (
        "l" + rf"p{{{0.84 / count:.2f}\linewidth}}" * count
        if table.prose
        else r"p{0.22\linewidth}" + "r" * count
    )
    caption = rf"\caption{{{escape(table.title)}}}\label{{tab:{table.name}}}\\"
    headings = [escape(name) if table.prose else _stacked(_heading_lines(name)) for name in piece.columns]
    heading = [r"\toprule", _line([escape(table.headings[1]), *headings]), r"\midrule"]
    begin = rf"\begin{{longtable}}{{{layout}}}"
    # A further piece of the same table takes no number and no caption of its own.
    lines = [r"\addtocounter{table}{-1}", begin] if continued else [begin, caption]
    lines += [*heading, r"\endfirsthead", *heading, r"\endhead"]
    for group, rows in piece.groups:
        if group:
            lines.append(rf"\multicolumn{{{count + 1}}}{{l}}{{\textbf{{{escape(group)}}}}} \\*")
        lines += [
            _line([r"\raggedright{}" + escape(row.label), *(_entry(table, entry) for entry in row.entries)])
            for row in rows
        ]
    return [*lines, r"\bottomrule", r"\end{longtable}"]


def _heading_lines(name: str) -> list[str]:
    return [escape(line) for line in (name.rsplit(" ", 1) if len(name) > 12 else [name])]


def _entry(table: Table, entry: Entry) -> str:
    text = escape(entry.text) + (rf"\textsuperscript{{{table.marks[entry.note]}}}" if entry.note else "")
    return _stacked([text, escape(entry.detail)]) if entry.detail else text


def _stacked(lines: list[str]) -> str:
    """Return a cell that holds these lines one above the other."""
    inside = r"\\".join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{inside}\end{{tabular}}" if len(lines) > 1 else inside


def _line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
