"""Parsing cells as numbers, with either decimal mark and any thousands separator."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from interp_core.data.readers.table import Table
from interp_core.data.samples import ReadContext
from interp_core.errors import InputError

MISSING_TOKENS = (
    *("", "?", ".", "-", "--", "\u2013", "\u2014", "na", "n/a", "n.a.", "#n/a", "<na>", "nan"),
    *("null", "none", "missing", "unknown"),
)
"""For numeric columns only: in a text column, "NA" and "none" may be categories."""
MIN_NUMERIC_FRACTION = 0.8
"""In a column with at least this fraction of numbers, any text is an error."""
MIN_MEASUREMENT_VALUES = 10
"""With more distinct numbers than this, a column is a measurement, and "<5" is no category."""
MAX_PLACEHOLDER_COUNT = 3
"""A measurement with up to this many distinct texts, such as "ND", is numeric at any fraction."""
MAX_MAGNITUDE = 1e30
FAST_PATH_PROBE_ROWS = 200
_LIMIT_SIGN = "^(?:[<>]=?|[≤≥]) *"
_INFINITY = "[+\u2212-]?(?:inf|infinity|∞)"
_COMMON_MISSING_TOKENS = ("", "?", "NA", "N/A", "NaN", "nan", "null", "NULL")
_PATTERN_BY_MARK = {
    mark: rf"[+-]?(?:(?:[1-9][0-9]{{0,2}}(?:[{other}][0-9]{{3}})+|[0-9]+)(?:[{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class _ScannedColumn:
    stripped_cells: pd.Series
    """The cells without currency signs, percent signs and grouping spaces."""
    is_percent: NDArray[np.bool_]
    is_empty: NDArray[np.bool_]
    matches: dict[str, NDArray[np.bool_]]
    """For each decimal mark, the mask of cells that parse with it."""
    cast_values: NDArray[np.float64] | None = None
    """The values, if a direct cast parses every cell."""
    is_censored: NDArray[np.bool_] | None = None
    """The mask of cells that start like "<0.25", if there are any."""

    @classmethod
    def from_cells(cls, cells: pd.Series) -> "_ScannedColumn":
        """Scan `cells`. A long column is cast directly if possible, or scanned once per value."""
        if len(cells) <= FAST_PATH_PROBE_ROWS:
            return cls._from_patterns(cells)
        probe = cls._from_patterns(cells[:FAST_PATH_PROBE_ROWS])
        if (probe.is_number | probe.is_empty).all() and "," not in probe.decimal_marks:
            with suppress(ValueError):
                is_empty = cells.isin(_COMMON_MISSING_TOKENS).to_numpy()
                values = _cast_to_float(cells, is_empty)
                has_point = bool(probe.decimal_marks)
                if (np.isfinite(values) | is_empty).all() and (
                    has_point or not cells.str.contains(".", regex=False).any()
                ):
                    all_false = np.zeros(len(cells), bool)
                    matches = {".": ~is_empty, ",": all_false if has_point else ~is_empty}
                    return cls(cells, all_false, is_empty, matches, values)
        codes, distinct = pd.factorize(cells)
        scanned = cls._from_patterns(pd.Series(distinct))
        return cls(
            scanned.stripped_cells.take(codes),
            scanned.is_percent[codes],
            scanned.is_empty[codes],
            {mark: mask[codes] for mark, mask in scanned.matches.items()},
            is_censored=None if scanned.is_censored is None else scanned.is_censored[codes],
        )

    @classmethod
    def _from_patterns(cls, cells: pd.Series) -> "_ScannedColumn":
        is_censored = None
        is_empty = cells.str.lower().isin(MISSING_TOKENS)
        is_percent = cells.str.endswith("%")
        if cells.str.contains("[^0-9.,eE+-]").any():
            has_limit_sign = cells.str.contains(_LIMIT_SIGN).to_numpy()
            if has_limit_sign.any():
                cells, is_censored = cells.str.replace(_LIMIT_SIGN, "", regex=True), has_limit_sign
            cells = cells.str.replace("[ \u00a0\u202f]*[$€£¥%][ \u00a0\u202f]*", "", regex=True)
            is_grouped = cells.str.fullmatch(
                "[+\u2212-]?[0-9]{1,3}([ \u00a0\u202f'\u2019][0-9]{3})+([.,][0-9]+)?"
            )
            cells = cells.mask(
                is_grouped, cells.str.replace("[ \u00a0\u202f'\u2019]", "", regex=True)
            )
            cells = cells.str.replace("\u2212", "-")
            cells = cells.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
        matches = {
            mark: cells.str.fullmatch(pattern).to_numpy()
            for mark, pattern in _PATTERN_BY_MARK.items()
        }
        return cls(cells, is_percent.to_numpy(), is_empty.to_numpy(), matches, None, is_censored)

    @property
    def is_number(self) -> NDArray[np.bool_]:
        return self.matches["."] | self.matches[","]

    @cached_property
    def is_numeric(self) -> bool:
        is_text = ~(self.is_number | self.is_empty)
        if not self.is_number.any():
            return bool((self.stripped_cells == "").all())
        if self.is_censored is not None and (self.is_censored & self.is_number).any():
            exact_cells = self.stripped_cells[self.is_number & ~self.is_censored]
            if exact_cells.nunique() <= MIN_MEASUREMENT_VALUES:
                return False
        if not is_text.any():
            return True
        texts = self.stripped_cells[is_text]
        number_count = self.is_number.sum() + texts.str.fullmatch(_INFINITY, case=False).sum()
        return bool(number_count >= MIN_NUMERIC_FRACTION * (~self.is_empty).sum()) or (
            texts.nunique() <= MAX_PLACEHOLDER_COUNT
            and self.stripped_cells[self.is_number].nunique() > 2 * MIN_MEASUREMENT_VALUES
        )

    @property
    def decimal_marks(self) -> set[str]:
        """The marks that at least one cell uses unambiguously."""
        return {
            mark for mark, other in (".,", ",.") if (self.matches[mark] > self.matches[other]).any()
        }


class NumberParser:
    """Parses a table's columns as numbers, and caches the scan of each column."""

    def __init__(self, table: Table, context: ReadContext) -> None:
        self._table = table
        self._context = context
        self._scanned_columns: dict[str, _ScannedColumn] = {}

    def is_numeric_column(self, name: str) -> bool:
        """Whether the column is meant to hold numbers, though some cells may be invalid."""
        return self._has_float_dtype(name) or self._scan_column(name).is_numeric

    def is_all_numeric(self, name: str) -> bool:
        if self._has_float_dtype(name):
            return True
        column = self._scan_column(name)
        return column.is_numeric and bool((column.is_number | column.is_empty).all())

    def has_leading_zeros(self, name: str) -> bool:
        """Whether the numbers are all digits, and some start with a zero, as in the code 02139."""
        if self._has_float_dtype(name):
            return False
        column = self._scan_column(name)
        cells = self._table.cells[name]
        if not all(
            cells[:FAST_PATH_PROBE_ROWS][column.is_number[:FAST_PATH_PROBE_ROWS]].str.isdecimal()
        ):
            return False
        is_padded = cells.str.startswith("0") & (cells != "0")
        return bool(is_padded.any() and cells[column.is_number].str.isdecimal().all())

    def get_empty_mask(self, name: str) -> NDArray[np.bool_]:
        if self._has_float_dtype(name):
            return np.asarray(self._table.cells[name].isna())
        return self._scan_column(name).is_empty

    def parse_column(self, name: str) -> NDArray[np.float64]:
        """Return the column with NaN for empty cells; raise `InputError` for an invalid cell."""
        if self._has_float_dtype(name):
            values = self._table.cells[name].to_numpy()
        else:
            column = self._scan_column(name)
            if (is_text := ~(column.is_number | column.is_empty)).any():
                self._raise_if_any(name, is_text, self._explain_invalid_cell(name, is_text))
            if column.is_censored is not None and column.is_censored.any():
                row = int(column.is_censored.argmax())
                self._context.report.notes.append(
                    f"In column {name!r}, {column.is_censored.sum()} cells such as "
                    f"{self._table.cells[name].iloc[row]!r} are read as the limit that they name."
                )
            mark = self._infer_decimal_mark(name)
            self._raise_if_any(
                name,
                column.is_number > column.matches[mark],
                f"not a number with the decimal mark {mark!r}. Use one mark throughout.",
            )
            if (values := column.cast_values) is None:
                thousands_separator = "." if mark == "," else ","
                cells = column.stripped_cells.str.replace(thousands_separator, "")
                values = _cast_to_float(cells.str.replace(",", "."), column.is_empty)
            values = values / np.where(column.is_percent, 100, 1)
        self._raise_if_any(
            name, abs(values) >= MAX_MAGNITUDE, "too large. Use magnitudes below 1e30."
        )
        return np.asarray(values + 0.0)  # converts −0 to 0

    def _explain_invalid_cell(self, name: str, is_text: NDArray[np.bool_]) -> str:
        """Advise --categories only where it would not turn a measurement into categories."""
        cells = self._table.cells[name]
        is_infinite = bool(cells[is_text][:1].str.fullmatch(_INFINITY, case=False).all())
        advice = "Write a finite number, or empty the cell if the value is missing"
        if self._context.reference_schema or is_infinite or cells.nunique() > 64:
            return f"not a {'finite ' if is_infinite else ''}number. {advice}."
        return f"not a number. {advice}. If the values are names, pass --categories {name!r}."

    def _infer_decimal_mark(self, name: str) -> str:
        """Resolve ambiguous cells such as 1,234 from their column, or else from the table."""
        column = self._scan_column(name)
        configured_mark: str = self._context.options.decimal
        if configured_mark or column.decimal_marks:
            mark = configured_mark or max(
                sorted(column.decimal_marks), key=lambda candidate: column.matches[candidate].sum()
            )
            self._context.report.decimal = mark
            return mark
        if column.cast_values is not None:
            return "."
        is_ambiguous = column.is_number & column.stripped_cells.str.contains("[.,]").to_numpy()
        if not is_ambiguous.any():
            return "."
        if len(marks := self._table_decimal_marks or {*self._context.default_decimal_mark}) == 1:
            return min(marks)
        if not (marks or self._table.has_semicolons):
            is_ambiguous &= column.stripped_cells.str.contains(",").to_numpy()
        self._raise_if_any(
            name, is_ambiguous, "ambiguous. Set the decimal mark: --decimal , or --decimal ."
        )
        return "."

    @cached_property
    def _table_decimal_marks(self) -> set[str]:
        names = [name for name in self._table.columns if not self._has_float_dtype(name)]
        return {
            mark
            for name in names
            if self.is_numeric_column(name)
            for mark in self._scan_column(name).decimal_marks
        }

    def _has_float_dtype(self, name: str) -> bool:
        return bool(self._table.cells[name].dtype.kind == "f")

    def _scan_column(self, name: str) -> _ScannedColumn:
        if name not in self._scanned_columns:
            self._scanned_columns[name] = _ScannedColumn.from_cells(self._table.cells[name])
        return self._scanned_columns[name]

    def _raise_if_any(self, name: str, is_invalid: NDArray[np.bool_], reason: str) -> None:
        if is_invalid.any():
            row = int(is_invalid.argmax())
            cell = str(self._table.cells[name].iloc[row])[:60]
            location = self._table.format_row_location(row)
            raise InputError(f"{location}, column {name!r} contains {cell!r}, which is {reason}")


def _cast_to_float(cells: pd.Series, is_empty: NDArray[np.bool_]) -> NDArray[np.float64]:
    masked = cells.mask(is_empty) if is_empty.any() else cells
    return np.asarray(masked.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan))
