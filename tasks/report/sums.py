"""Formatting of a column of numbers, such that the printed values add up to the printed total."""

import math
from collections.abc import Sequence
from decimal import Decimal

SIGNIFICANT_DIGITS = 4


def format_sum(addends: Sequence[float], total: float) -> list[str]:
    """Return `addends` and then `total` as signed decimals with the same number of digits.

    Rounding is by largest remainder, so each value is off by less than one unit of the last digit.
    """
    largest = max(map(abs, (*addends, total)))
    magnitude = math.floor(math.log10(largest)) if largest else 0
    decimal_count = max(0, SIGNIFICANT_DIGITS - 1 - magnitude)
    scaled = [addend * 10**decimal_count for addend in addends]
    units = [round(value) for value in scaled]
    total_units = round(total * 10**decimal_count)
    shortfall = total_units - sum(units)
    sign = 1 if shortfall > 0 else -1
    by_remainder = sorted(range(len(units)), key=lambda i: sign * (units[i] - scaled[i]))
    for index in by_remainder[: abs(shortfall)]:
        units[index] += sign
    return [
        f"{'−' if value < 0 else '+'}{Decimal(abs(value)).scaleb(-decimal_count):,f}"
        for value in (*units, total_units)
    ]
