"""Reads the CSV files that users write."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from trainables.errors import InputError
from trainables.files import read_text


def read_csv_rows(
    path: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[int, dict[str, str]]:
    """The named columns of each row, as stripped text, by line number.

    The header is the first line that names the required columns, so a title may stand above it.
    """
    text = read_text(path)
    try:
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                header = [cell.strip().lower() for cell in cells]
                if set(required) <= set(header):
                    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
                    return _by_column(path, header, rows, [*required, *optional])
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error
    raise InputError(
        f"{path} has no header with the columns {' and '.join(required)}, separated by commas, "
        f"semicolons or tabs. It begins: {text.lstrip()[:60]!r}"
    )


def _by_column(
    path: Path, header: list[str], rows: list[tuple[int, list[str]]], columns: Sequence[str]
) -> dict[int, dict[str, str]]:
    if repeated := [column for column in columns if header.count(column) > 1]:
        raise InputError(f"{path} has the column {repeated[0]!r} twice.")
    table = {}
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(f"{path}, line {line} has more values than the header. Quote them.")
        if any("\n" in cell for name, cell in zip(header, cells, strict=False) if name in columns):
            raise InputError(f"{path}: a quotation mark opens before line {line} and runs on.")
        if any(cells):
            named = dict(zip(header, cells, strict=False))
            table[line] = {column: named.get(column, "") for column in columns}
    return table
