"""Writes the made-up workbooks in `workbooks/`. Needs openpyxl, xlwt and odfpy."""

import struct
import zipfile
from datetime import date, datetime, time
from pathlib import Path

import openpyxl
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P
from openpyxl.utils.datetime import CALENDAR_MAC_1904

FOLDER = Path(__file__).parent / "workbooks"
BARS = [
    ["Date", "Time", "Close", "Volume"],
    [date(2024, 3, 1), time(9, 30), 1.234, 1000],
    [date(2024, 3, 1), time(9, 31), 1234.5, 2000],
]
TITLED = [['Prices, "made up"'], [], *([None, *row] for row in BARS)]


def xlsx(name, sheets, epoch=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    book.epoch = epoch or book.epoch
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(FOLDER / name)


def xls():
    book = xlwt.Workbook()
    sheet = book.add_sheet("Bars")
    for row, cells in enumerate(TITLED):
        for column, cell in enumerate(cells):
            shown = {date: "DD/MM/YY", time: "h:mm"}.get(type(cell), "General")
            sheet.write(row, column, cell, xlwt.easyxf(num_format_str=shown))
    book.save(FOLDER / "D.xls")


def ods():
    def element(cell):
        if isinstance(cell, date):
            return TableCell(valuetype="date", datevalue=cell.isoformat())
        if isinstance(cell, time):
            return TableCell(valuetype="time", timevalue=cell.strftime("PT%HH%MM%SS"))
        if isinstance(cell, (int, float)):
            return TableCell(valuetype="float", value=cell)
        text = TableCell(valuetype="string")
        text.addElement(P(text=cell or ""))
        return text

    book, table = OpenDocumentSpreadsheet(), Table(name="Bars")
    for cells in TITLED:
        row = TableRow()
        for cell in cells or [None]:
            row.addElement(element(cell))
        table.addElement(row)
    book.spreadsheet.addElement(table)
    book.save(FOLDER / "E.ods")


def xlsb():
    """No Python library writes this format, so these are the fewest records that make a sheet."""

    def record(kind, data=b""):
        code = bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7])
        return code + bytes([len(data)]) + data

    def wide(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16le")

    sheet = record(0x81) + record(0x94, struct.pack("<4I", 0, 2, 0, 3)) + record(0x91)
    for row, cells in enumerate(BARS):
        sheet += record(0, struct.pack("<I", row) + bytes(13))
        for column, cell in enumerate(cells):
            place = struct.pack("<II", column, 0)
            if isinstance(cell, (int, float)):
                sheet += record(5, place + struct.pack("<d", cell))
            else:
                sheet += record(6, place + wide(str(cell)))
    book = record(0x83) + record(0x8F) + record(0x9C, bytes(8) + wide("rId1") + wide("Bars"))
    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="rId1" Type="{}/{}" Target="{}"/></Relationships>'
    with zipfile.ZipFile(FOLDER / "F.xlsb", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("_rels/.rels", link.format(schema, "officeDocument", "xl/workbook.bin"))
        archive.writestr("xl/workbook.bin", book + record(0x90) + record(0x9D, bytes(26)) + record(0x84))
        archive.writestr("xl/_rels/workbook.bin.rels", link.format(schema, "worksheet", "worksheets/sheet1.bin"))
        archive.writestr("xl/worksheets/sheet1.bin", sheet + record(0x92) + record(0x82))


FOLDER.mkdir(exist_ok=True)
xlsx("A.xlsx", {"About": [["Exported", date(2024, 3, 22)], ["Source", "made up"]], "Bars": TITLED})
STAMPED = [[datetime.combine(day, clock), *rest] for day, clock, *rest in BARS[1:]]
xlsx("B.xlsm", {"Bars": [["Time", "Close", "Volume"], *STAMPED]}, CALENDAR_MAC_1904)
GOLD = [["date", "close"], [date(2024, 3, 1), 7], [date(2024, 3, 4), 8]]
xlsx("two_tables.xlsx", {"Oil": BARS, "Gold": GOLD, "Bad": [["Gold"], [], *GOLD, [date(2024, 3, 5), "shut"]]})
xlsx("sectors.xlsx", {"List": [["Symbol", "Sector"], ["A", "Oil, gas"]]})
xls()
ods()
xlsb()
