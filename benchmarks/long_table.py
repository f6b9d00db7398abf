"""CPU time and peak memory of `interp train table` and `interp predict` on a long synthetic table.

python -m benchmarks.long_table DIRECTORY --rows 1000000
"""

import argparse
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import INTERP_EXECUTABLE, run_interp
from benchmarks.timing import print_header, print_row

BLOCK_ROW_COUNT = 50_000


def write_table(path: Path, row_count: int) -> None:
    """Write 12 numeric and 2 categorical columns, and a binary target that depends on 10."""
    rng = np.random.default_rng(0)
    # In blocks, because a child process inherits its parent's peak memory.
    for start in range(0, row_count, BLOCK_ROW_COUNT):
        x = rng.normal(size=(min(BLOCK_ROW_COUNT, row_count - start), 12)).round(4)
        table = pd.DataFrame(x).add_prefix("x")
        table["kind"] = rng.choice(list("abcd"), len(x))
        table["region"] = rng.choice(["north", "south", "east", "west"], len(x))
        score = np.sin(2 * x[:, :4]).sum(1) + x[:, 4:9].sum(1) / 2 + x[:, 0] * x[:, 1]
        score += (table.kind == "a") + rng.logistic(size=len(x))
        table["outcome"] = np.where(score > 0, "yes", "no")
        table.to_csv(path, mode="a" if start else "w", header=not start, index=False)


def measure_command(name: str, *arguments: object) -> None:
    start = time.perf_counter()
    command = [INTERP_EXECUTABLE, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    seconds = (time.perf_counter() - start, usage.ru_utime + usage.ru_stime)
    print_row(name, *(f"{value:.0f}" for value in seconds), usage.ru_maxrss * 1024 // 10**6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    directory = arguments.directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    os.environ["INTERP_HOME"] = str(directory / "home")
    paths = {count: directory / f"{count}.csv" for count in (arguments.rows // 10, arguments.rows)}
    for row_count, path in paths.items():
        if not path.exists():
            write_table(path, row_count)
    print_header("Command", "Seconds", "CPU seconds", "Peak resident, MB")
    options = ("--data", paths[arguments.rows], "--reviewer=simulated")
    measure_command(f"`interp train table`, {arguments.rows:,} rows", "train", "table", *options)
    run_id = run_interp("runs")["runs"][0]["run_id"]
    for row_count, path in paths.items():
        (output_path := directory / "predictions.csv").unlink(missing_ok=True)
        predict_options = ("--output", output_path, run_id)
        measure_command(f"`interp predict`, {row_count:,} rows", "predict", *predict_options, path)


if __name__ == "__main__":
    main()
