"""The output of `interp runs`. Rich takes a millisecond a row, so the table is padded here."""

import json
from collections.abc import Iterable

from rich.cells import cell_len

from flows.run_listing import DamagedRun
from interp_cli.output import Output
from tasks.runs.status import Status

HEADERS = ("Run", "Name", "State", "Reviewer", "Accuracy")


def print_run_listing(out: Output, entries: Iterable[Status | DamagedRun]) -> None:
    """Print one row for each entry, and then the errors of the damaged runs."""
    rows: list[tuple[str, ...]] = [HEADERS]
    runs = []  # as JSON text: 10,000 nested dicts would slow every garbage collection
    damaged_runs = []
    for entry in entries:
        if isinstance(entry, DamagedRun):
            damaged_runs.append(entry)
            rows.append((entry.run_id, "", "damaged", "", ""))
        elif out.as_json:
            runs.append(json.dumps(entry.to_json_dict()))
        else:
            accuracy = "" if entry.accuracy is None else f"{entry.accuracy:.2%}"
            if entry.is_accuracy_misleading:
                accuracy = f"{entry.balanced_accuracy:.2%} balanced"
            state = "sign-off withdrawn" if entry.review.sign_off_withdrawn else entry.state
            rows.append((entry.run_id, entry.name, state, entry.review.reviewer, accuracy))
    if out.as_json:
        damaged = json.dumps([run.model_dump() for run in damaged_runs])
        damaged_entry = f', "damaged": {damaged}' if damaged_runs else ""
        print(f'{{"runs": [{", ".join(runs)}]{damaged_entry}}}', file=out.stream)
        return
    lines = _pad_columns(rows) if len(rows) > 1 else ["No runs yet. Try `interp demo`."]
    lines += [
        f"{run.error} Or remove the run: `interp store clean --run {run.run_id}`."
        for run in damaged_runs
    ]
    print("\n".join(lines), file=out.stream)


def _pad_columns(rows: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "   ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
