"""Whole-process benchmarks of the CLI: command latency, data ingestion and scaling."""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from PIL import Image

from benchmarks.timing import (
    compare_timings,
    measure_seconds,
    print_comparison_header,
    print_header,
    print_row,
)
from interp_core.data.dataset import Dataset

INTERP_EXECUTABLE = str(Path(sys.executable).with_name("interp"))
SHORT_RUN_OPTIONS = [
    "--reviewer=simulated",
    "--pool=none",
    *(f"--set=training.{key}=1" for key in ("epochs", "retry_epochs", "head_epochs")),
    "--set=review.rounds=1",
    "--set=evaluation.eps=[0.1]",
    "--set=evaluation.budget={steps: 2, auto_pgd_steps: 2, queries: 2}",
]
TORCHVISION_SCRIPT = """
import sys, torch
from torchvision import datasets, transforms as t
data = datasets.ImageFolder(sys.argv[1], t.Compose([t.Resize((96, 128)), t.PILToTensor()]))
x = torch.cat([x for x, _ in torch.utils.data.DataLoader(data, 64, num_workers=2)])
torch.save(x, sys.argv[1] + ".pt")
print(len(x))
"""
PANDAS_SCRIPT = """
import sys, numpy, pandas
from sklearn.model_selection import train_test_split
table = pandas.get_dummies(pandas.read_csv(sys.argv[1]).drop_duplicates(), columns=["kind"])
splits = train_test_split(table, stratify=table.y)
numpy.savez(sys.argv[1], *(split.to_numpy("f4") for split in splits))
print(len(table))
"""


def run_command(*command: object) -> str:
    """Return the command's stdout; raise `CalledProcessError` if it fails."""
    return subprocess.run([*map(str, command)], check=True, capture_output=True, text=True).stdout


def run_interp(*arguments: object) -> Any:
    """Run `interp ARGUMENTS --json` and return the parsed output."""
    return json.loads(run_command(INTERP_EXECUTABLE, *arguments, "--json"))


def benchmark_latency(data: Dataset, work_directory: Path) -> None:
    """Print the wall time of common commands on a short demo run."""
    run_id = run_interp("train", "demo", "--data=mnist-sample", *SHORT_RUN_OPTIONS)["run_id"]
    export_directory = work_directory / "export"
    run_interp("export", run_id, export_directory)
    image_directory = work_directory / "digits"
    image_directory.mkdir()
    for index, pixels in enumerate(data.test.values[:1000]):
        Image.fromarray(pixels[0]).save(image_directory / f"{index}.png")
    print_header("Command", "Seconds")
    for name, *command in (
        ("`python -c 'import torch'`", sys.executable, "-c", "import torch"),
        ("`interp --help`", INTERP_EXECUTABLE, "--help"),
        ("`interp status RUN`", INTERP_EXECUTABLE, "status", run_id),
        ("`interp runs`", INTERP_EXECUTABLE, "runs"),
        (
            "`interp explain`, one image",
            INTERP_EXECUTABLE,
            "explain",
            run_id,
            image_directory / "0.png",
        ),
        (
            "`interp predict`, 1,000 images, with certificates",
            INTERP_EXECUTABLE,
            "predict",
            export_directory,
            image_directory,
            "--csv",
        ),
        ("`interp export`", INTERP_EXECUTABLE, "export", run_id, export_directory),
    ):
        duration = measure_seconds(partial(run_command, *command), 1 if "export" in name else 5)
        print_row(name, f"{duration:.2f}")


def benchmark_ingestion(work_directory: Path) -> None:
    """Compare `interp data add`, which also hashes, splits and stores, with baseline scripts.

    Every call uses a new split seed, so that it misses the ingestion cache.
    """
    rng = np.random.default_rng(0)
    split_seeds = iter(range(100))

    def add_data(path: Path) -> float:
        seed_option = f"--set=split.seed={next(split_seeds)}"
        record = run_interp("data", "add", path, "--name=bench", seed_option)
        return float(record["train"] + record["validation"] + record["test"])

    def run_baseline(script: str, path: Path) -> float:
        return float(run_command(sys.executable, "-c", script, path))

    print_comparison_header("torchvision, or pandas and scikit-learn", "samples")
    for count in (100, 2000):
        root = work_directory / f"photos-{count}"
        for index in range(count):
            class_directory = root / str(index % 4)
            class_directory.mkdir(parents=True, exist_ok=True)
            noise = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
            image = noise.resize((1024, 768), Image.Resampling.BILINEAR)
            image.save(class_directory / f"{index}.jpg")
        compare_timings(
            f"`interp data add`, {count:,} photographs",
            partial(add_data, root),
            partial(run_baseline, TORCHVISION_SCRIPT, root),
            1,
        )
    for count in (1000, 300_000):
        table = pd.DataFrame(rng.normal(size=(count, 12)).round(4)).add_prefix("x")
        table["kind"] = rng.choice(list("abcd"), count)
        table["y"] = rng.integers(3, size=count)
        path = work_directory / f"table-{count}.csv"
        table.to_csv(path, index=False)
        compare_timings(
            f"`interp data add`, {count:,} rows",
            partial(add_data, path),
            partial(run_baseline, PANDAS_SCRIPT, path),
            1,
        )


def benchmark_scaling(data: Dataset, work_directory: Path) -> None:
    """Run `mnist-paper` with one epoch per round and short attacks, on 1× and 10× `data`."""
    print_header(
        "Images", "Reading, s", "The run, s", "Allocated, MB", "Resident with mapped files, MB"
    )
    splits = (data.train, data.validation, data.test)
    x = np.concatenate([split.values for split in splits])
    y = np.concatenate([split.labels for split in splits])
    for factor in (1, 10):
        shifts = [(index % 3, index // 3) for index in range(factor)]
        images = np.concatenate([np.roll(x, shift, (2, 3)) for shift in shifts])
        path = work_directory / f"times-{factor}.npz"
        np.savez(path, x=images, y=np.tile(y, factor))
        read_seconds = measure_seconds(partial(run_interp, "data", "add", path, "--name=scaled"))
        run_seconds, allocated_mb, resident_mb = profile_command(
            INTERP_EXECUTABLE,
            "train",
            "mnist-paper",
            "--data=scaled",
            *SHORT_RUN_OPTIONS,
            "--reviewer=none",
        )
        print_row(
            f"{len(images):,}",
            f"{read_seconds:.1f}",
            f"{run_seconds:.0f}",
            allocated_mb,
            resident_mb,
        )


def profile_command(*command: str) -> tuple[float, int, int]:
    """Return the wall time in seconds, and the peak allocated and resident memory in MB."""
    start = time.perf_counter()
    peak_allocated = peak_resident = 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        peak_allocated = max(peak_allocated, memory.rss - memory.shared)
        peak_resident = max(peak_resident, memory.rss)
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, peak_allocated // 10**6, peak_resident // 10**6
