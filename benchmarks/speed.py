"""`make bench`: all timing benchmarks, in a temporary INTERP_HOME."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import commands, review_latency
from interp_core.config import SplitConfig
from interp_core.data.builtin.mnist import load_mnist_sample
from interp_core.data.readers.dispatch import read_data

BENCHMARK_NAMES = ["core", "latency", "reading", "scaling", "waits"]


def main(
    parts: Annotated[
        list[str] | None, typer.Argument(help=f"Any of {', '.join(BENCHMARK_NAMES)}.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="MNIST's IDX files, for the large cases.")
    ] = None,
) -> None:
    parts = parts or BENCHMARK_NAMES
    if unknown := set(parts) - set(BENCHMARK_NAMES):
        raise typer.BadParameter(
            f"There is no benchmark {min(unknown)!r}. Choose from {', '.join(BENCHMARK_NAMES)}."
        )
    if "core" in parts:
        options = [f"--data={data}"] if data else []
        subprocess.run([sys.executable, "-m", "benchmarks.core", *options], check=True)
    large_dataset = read_data(data, SplitConfig()) if data else load_mnist_sample()
    small_dataset = load_mnist_sample()
    executable_variables = {
        name: value for name, value in os.environ.items() if name.endswith("_BIN")
    }
    for name in [name for name in os.environ if name.startswith("INTERP_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as temporary_path:
        os.environ.update(executable_variables, INTERP_HOME=f"{temporary_path}/home")
        work_directory = Path(temporary_path)
        os.chdir(work_directory)
        if "latency" in parts:
            commands.benchmark_latency(small_dataset, work_directory)
        if "reading" in parts:
            commands.benchmark_ingestion(work_directory)
        if "scaling" in parts:
            commands.benchmark_scaling(large_dataset, work_directory)
        if "waits" in parts:
            os.environ["INTERP_STORE"] = "minio"
            review_latency.benchmark_review_latency(small_dataset)


if __name__ == "__main__":
    typer.run(main)
