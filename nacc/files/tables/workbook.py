"""The first sheet of an Excel workbook."""

import csv
import io
from pathlib import Path

from nacc import limits
from nacc.files.tables.binary import reading
from nacc.files.tables.delimited import DelimitedTable
from nacc.files.text import check_file


class WorkbookTable(DelimitedTable):
    """It is read as the text that the sheet would be saved as, so the same layouts work."""

    def _read_text(self, path: Path) -> str:
        from python_calamine import CalamineWorkbook

        check_file(path, limits.TABLE_BYTES)
        with reading(path):
            sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
        text = io.StringIO()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
        return text.getvalue()

    def _choose_delimiter(self, opening: str, wanted: object) -> str:
        return "\t"
