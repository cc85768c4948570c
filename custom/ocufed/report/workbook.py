"""All of a report's tables as one Excel workbook."""

import io
import zipfile
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter
from openpyxl.worksheet._write_only import WriteOnlyWorksheet
from openpyxl.worksheet.hyperlink import Hyperlink
from openpyxl.writer.excel import ExcelWriter

from ocufed.report.table import Table
from ocufed.report.wording import for_xml

WORKBOOK = "tables.xlsx"
BOLD, _LINK = Font(bold=True), Font(color="0B5C8F", underline="single")
# A column's width is in characters.
_NARROWEST, _WIDEST = 12, 50
_LONGEST_SHEET_NAME = 31


def to_workbook(title: str, tables: Sequence[Table], data_note: str, made: datetime) -> bytes:
    """Return a workbook with a sheet of contents, and then each table as its CSV file has it."""
    book = Workbook(write_only=True)
    book.properties.title, book.properties.creator = for_xml(title), "Ocufed"
    book.properties.created = book.properties.modified = made.astimezone(UTC).replace(tzinfo=None)
    # A name with a site's name in it can be too long for Excel, and two such names can begin alike.
    names = [
        table.name
        if len(table.name) <= _LONGEST_SHEET_NAME
        else f"{table.name[: _LONGEST_SHEET_NAME - 4]}~{k}"
        for k, table in enumerate(tables, 1)
    ]

    contents = book.create_sheet("Contents")
    set_widths(contents, [["Sheet", "Table"], *zip(names, (each.title for each in tables), strict=True)])
    contents.append(text_cells(contents, [title], BOLD))
    contents.append(text_cells(contents, [data_note]))
    contents.append(text_cells(contents, ["Sheet", "Table", "Legend"], BOLD))
    for name, table in zip(names, tables, strict=True):
        (link,) = text_cells(contents, [name], _LINK)
        link.hyperlink = Hyperlink("", location=f"'{name}'!A1")
        contents.append([link, *text_cells(contents, [table.title, table.legend])])
        _fill(book.create_sheet(name), table, data_note)

    written = io.BytesIO()
    # `Workbook.save` would stamp the file with the present time.
    ExcelWriter(book, zipfile.ZipFile(written, "w")).save()
    return _without_times(written)


def _fill(sheet: WriteOnlyWorksheet, table: Table, data_note: str) -> None:
    """Write the table from the first row down, so that a program can read it as it reads the CSV file."""
    frame = table.frame(data_note)
    headings, rows = list(frame.columns), list(frame.itertuples(index=False))
    set_widths(sheet, [headings, *rows])
    sheet.freeze_panes = "A2"
    sheet.append(text_cells(sheet, headings, BOLD))
    for row in rows:
        sheet.append(text_cells(sheet, row))


def set_widths(sheet: WriteOnlyWorksheet, rows: Sequence[Sequence[object]]) -> None:
    for number, column in enumerate(zip(*rows, strict=True), 1):
        longest = max(len(value) for value in column if isinstance(value, str))
        sheet.column_dimensions[get_column_letter(number)].width = min(max(longest + 2, _NARROWEST), _WIDEST)


def text_cells(sheet: WriteOnlyWorksheet, values: Iterable[object], font: Font | None = None) -> list:
    """Return a row for `append`, in which text stays text: openpyxl would take "=A1" for a formula."""
    cells = []
    for value in values:
        if isinstance(value, str):
            cell = WriteOnlyCell(sheet, for_xml(value))
            cell.data_type = "s"
            if font:
                cell.font = font
            value = cell
        cells.append(value)
    return cells


def _without_times(archive: io.BytesIO) -> bytes:
    """Return the archive compressed, and without its members' times, so that its bytes never vary."""
    packed = io.BytesIO()
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(packed, "w") as target:
        for name in source.namelist():
            target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)
    return packed.getvalue()
