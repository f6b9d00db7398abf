"""A table's cells, with the source file and row number of each row."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from interp_core.errors import InputError
from interp_core.runtime.text import normalise_name


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pd.DataFrame
    """Stripped strings, or floats if the format is typed. The index is the source row number."""
    row_unit: str = "line"
    """The word for a row in messages: "line", "row" or "label"."""
    categorical_columns: tuple[str, ...] = ()
    """Columns that the file declares as categorical."""
    has_semicolons: bool = False
    """Whether the separator is a semicolon, in which case 1.234 may mean 1234."""
    notes: tuple[str, ...] = ()
    row_paths: NDArray[Any] | None = None
    """The source file of each row, if there are several files."""
    empty_row_numbers: tuple[int, ...] = ()
    """The rows of a single file that are not in `cells`, because all their cells are empty."""

    @classmethod
    def from_tables(cls, tables: Sequence["Table"]) -> "Table":
        """Concatenate the rows of `tables`; raise `InputError` if their columns differ."""
        first = tables[0]
        for other in tables[1:]:
            if mismatched := set(other.columns) ^ set(first.columns):
                raise InputError(
                    f"Only one of {first.path} and {other.path} has the column "
                    f"{min(mismatched)!r}. Use the same columns in both."
                )
        row_paths = np.repeat(np.array([table.path for table in tables]), list(map(len, tables)))
        cells = pd.concat([table.cells for table in tables])
        for name in cells.columns[cells.dtypes == np.dtype(object)]:  # floats in only some files
            cells[name] = cells[name].map(_canonicalise_cell).astype(str)
        return replace(
            first,
            cells=cells,
            has_semicolons=any(table.has_semicolons for table in tables),
            notes=tuple(dict.fromkeys(note for table in tables for note in table.notes)),
            row_paths=row_paths if len(tables) > 1 else None,
        )

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def get_row_path(self, row: int) -> Path:
        return self.path if self.row_paths is None else self.row_paths[row]

    def format_row_location(self, row: int) -> str:
        """Return the location of the row at index `row`, such as "t.csv, line 5"."""
        return f"{self.get_row_path(row)}, {self.row_unit} {self.cells.index[row]}"

    def format_row_locations(self) -> list[str]:
        """Return `format_row_location` of every row."""
        paths = repeat(str(self.path)) if self.row_paths is None else self.row_paths
        numbers = self.cells.index.tolist()
        return [f"{path}, {self.row_unit} {n}" for path, n in zip(paths, numbers, strict=False)]

    def restore_empty_rows(self) -> "Table":
        """Return the table with its `empty_row_numbers` as rows, in source order."""
        if not self.empty_row_numbers:
            return self
        cells = self.cells.reindex(self.cells.index.union(self.empty_row_numbers), fill_value="")
        return replace(self, cells=cells, empty_row_numbers=())

    def select_rows(self, indices: NDArray[Any]) -> "Table":
        row_paths = None if self.row_paths is None else self.row_paths[indices]
        return replace(self, cells=self.cells.iloc[indices], row_paths=row_paths)

    def get_column_text(self, column: str) -> list[str]:
        """Return the cells as strings, canonical across formats: "1" for 1.0, "true" for TRUE."""
        codes, values = self.factorize_column(column)
        return list(np.array(values, object)[codes])

    def factorize_column(self, column: str) -> tuple[NDArray[np.intp], list[str]]:
        """Return each row's index into the distinct values of `get_column_text`, and the values."""
        codes, cells = pd.factorize(self.cells[column], use_na_sentinel=False)
        indices: dict[str, int] = {}
        new_codes = [
            indices.setdefault(_canonicalise_cell(c), len(indices)) for c in cells.tolist()
        ]
        return np.array(new_codes, np.intp)[codes], list(indices)

    def find_column(self, name: str, purpose: str) -> str:
        """Return the column that matches `name` exactly, or else case-insensitively.

        Raises:
            InputError: There is no unique match. The message includes `purpose`.
        """
        if name in self.columns:
            return name
        key = normalise_name(name).casefold()
        matches = [column for column in self.columns if column.casefold() == key]
        if len(matches) == 1:
            return matches[0]
        suggestions = difflib.get_close_matches(name, self.columns, n=1)
        listed = ", ".join(map(repr, self.columns[:30]))
        hint = f"Did you mean {suggestions[0]!r}?" if suggestions else f"It has {listed}."
        raise InputError(f"{self.path} has no column {name!r}, {purpose}. {hint}")

    def convert_header_to_row(self) -> "Table":
        """Return a table with the header as its first data row, and numbered column names."""
        first_row = pd.DataFrame([self.columns], [self.cells.index[0] - 1], self.columns, dtype=str)
        names = [f"column {index + 1}" for index in range(len(self.columns))]
        return replace(self, cells=pd.concat([first_row, self.cells]).set_axis(names, axis=1))


def _canonicalise_cell(value: str | float) -> str:
    if not isinstance(value, str):
        return "" if value != value else f"{value:.15g}"
    if "e-" in value and re.fullmatch(r"-?\d+e-\d+", value):  # from the xlsx reader
        return _canonicalise_cell(float(value))
    integer_part, _, decimals = value.partition(".")
    if integer_part.lstrip("-").isdecimal() and decimals == "0":
        return integer_part
    return value.lower() if value.lower() in ("true", "false") else normalise_name(value)
