"""Recognising columns that are not measurements: row indexes, identifiers, dates and codes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from interp_core.data.readers.table_header import UNNAMED_INDEX_COLUMN

MAX_ENUMERATION_SIZE = 20
"""A column with more distinct values may be free text or identifiers, not categories."""
MIN_COUNTER_LENGTH = 30
MIN_MATCH_FRACTION = 0.8
SAMPLE_SIZE = 200

# Names are matched as lower-case words with single spaces; see `split_words`.
_PERSON = (
    "(patient|customer|cust|client|user|member|employee|student|subject|participant|person|"
    "applicant|passenger|owner|host|account|respondent|contact)"
)
_INDEX_NAME = re.compile(r"unnamed \d+( \d+)?|level 0|index level 0|row ?names?")
_UNIQUE_KEY_NAME = re.compile(r"(.* )?(index|idx|row|no|nr|num|number|key|code)|")
_KEY_NAME = re.compile(r"(.* )?(id|uuid|guid|identifier)|id .*|index|idx|row( no| num| number)?")
_PERSONAL_NAME = re.compile(
    rf"(.* )?{_PERSON} ?(id|no|nr|nbr|num|number|key|code|name)"
    r"|(.* )?((first|last|full|given|family|middle|sur) ?name|(phone|mobile) (no|number)|ssn|iban)"
)
_PERSONAL_IF_MANY_NAME = re.compile(rf"{_PERSON}|name|(.* )?(address|street|e ?mail|(tele)?phone)")
_POSTAL_NAME = re.compile(r"(.* )?(zip( ?code)?|post(al)? ?code|plz|fips)")
_DATE_NAME = re.compile(r"(.* )?(date|datetime|timestamp|dob)( .*)?|day|.* at")

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AaPp][Mm])? ?(Z|[A-Z]{3,4}|[+-]\d\d:?\d\d)?"
_DATE = re.compile(
    r"([A-Z][a-z]{2,8},? )?("
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\. ?\d\d?\. ?\d{4}"
    r"|\d\d\.\d\d\.\d\d|(19|20)\d\d[-/](0[1-9]|1[0-2])|\d\d?/(19|20)\d\d"
    rf"|(\d\d?\.?[ -]?)?{_MONTH}[ -]?(\d\d?(st|nd|rd|th)?,? )?\d\d(\d\d)?"
    rf")(,?[ T]{_TIME})?"
)
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(T?\d{6})?")
_SERIAL_DATE = re.compile(r"1\d{9}(\d{3})?|[1-5]\d{4}")
"""Unix time, or a spreadsheet's day number."""
_ADDRESS = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+|(https?://|www\.)\S+|\d{1,3}(\.\d{1,3}){3}"
    r"|(?i:[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12,})"
    r"|(\+\d{1,3}[ -]?)?\(?\d{3}\)?[ -]\d{2,4}-\d{4}"
    r"|\d+\w? .+ (?i:st|street|ave|avenue|rd|road|lane|ln|drive|dr|blvd|way)\b.*"
)
_FULL_NAME = re.compile(r"[A-Z][^\W\d_]+,?( [A-Z][^\W\d_]*\.?){1,2}")
_SERIAL_NUMBER = re.compile(r"(\D+)\d{3,}")


def split_words(name: str) -> list[str]:
    """Split a column name into lower-case words: "PatientID" gives ["patient", "id"]."""
    return re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


def is_postal_code_column(name: str, values: Sequence[str]) -> bool:
    """Whether `name` says so, or all `values` are digits of one width, some with a leading zero."""
    return _matches_name(_POSTAL_NAME, name) or (
        {len(value) for value in values} in ({4}, {5}, {6})
        and all(value.isdecimal() for value in values)
        and any(value.startswith("0") for value in values)
    )


def is_code_name(name: str) -> bool:
    """Whether integers in a column called `name` are codes, as in "store_id" or "zip"."""
    return _matches_name(_KEY_NAME, name) or _matches_name(_POSTAL_NAME, name)


def find_numeric_exclusion(name: str, values: NDArray[np.float64]) -> str | None:
    """Return why the integer column `values` [N], without NaN, is not a feature, or None."""
    distinct = np.unique(values)
    if len(distinct) == len(values) and _matches_name(_UNIQUE_KEY_NAME, name):
        return "only numbers the rows"
    sample = [f"{value:.0f}" for value in _take_sample(distinct)]
    if all(map(_COMPACT_DATE.fullmatch, sample)) or (
        _matches_name(_DATE_NAME, name) and _mostly_match(_SERIAL_DATE, sample)
    ):
        return "holds dates"
    return _find_exclusion_by_name(name, len(distinct), len(values))


def is_row_counter(values: NDArray[np.float64]) -> bool:
    """Whether the integers `values` count the rows from 0 or 1, with restarts or shuffled."""
    if len(values) < MIN_COUNTER_LENGTH or values.min() not in (0, 1):
        return False
    is_permutation = np.ptp(values) == len(values) - 1 == len(np.unique(values)) - 1
    is_running = np.ptp(values) >= len(values) / 4 and (np.diff(values) == 1).mean() > 0.9
    return bool(is_permutation or is_running)


def find_text_exclusion(name: str, values: Sequence[str], cell_count: int) -> str | None:
    """Return why a text column is not a feature, or None.

    Args:
        name: The column's name.
        values: Its distinct non-empty values.
        cell_count: The number of its non-empty cells.
    """
    sample = _take_sample(np.array(values, object))
    if _mostly_match(_DATE, sample) or _mostly_match(_COMPACT_DATE, sample):
        return "holds dates"
    has_many_values = len(values) > MAX_ENUMERATION_SIZE
    if len(values) == cell_count or (has_many_values and 2 * len(values) > cell_count):
        return "has another text in most rows"
    prefixes = {(match := _SERIAL_NUMBER.fullmatch(value)) and match[1] for value in sample}
    is_serial = len(prefixes) == 1 and None not in prefixes
    if _mostly_match(_ADDRESS, sample) or (
        has_many_values and (is_serial or _mostly_match(_FULL_NAME, sample, 0.95))
    ):
        return "holds identifiers"
    return _find_exclusion_by_name(name, len(values), cell_count)


def _find_exclusion_by_name(name: str, distinct_count: int, cell_count: int) -> str | None:
    if name == UNNAMED_INDEX_COLUMN or _matches_name(_INDEX_NAME, name):
        return "only numbers the rows"
    is_key = _matches_name(_KEY_NAME, name)
    if is_key and distinct_count == cell_count:
        return "only numbers the rows"
    if _matches_name(_PERSONAL_NAME, name) or (
        distinct_count > MAX_ENUMERATION_SIZE
        and (is_key or _matches_name(_PERSONAL_IF_MANY_NAME, name))
    ):
        return "holds identifiers"
    return None


def _matches_name(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(" ".join(split_words(name))))


def _mostly_match(
    pattern: re.Pattern[str], values: Sequence[str], fraction: float = MIN_MATCH_FRACTION
) -> bool:
    match_count = sum(bool(pattern.fullmatch(value[:200])) for value in values)
    return match_count >= fraction * len(values) > 0


def _take_sample(values: NDArray[Any]) -> list[Any]:
    return list(values[:: max(1, len(values) // SAMPLE_SIZE)].tolist())
