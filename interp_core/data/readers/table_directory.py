"""A table that is published as one file per split: train.csv and test.csv, or .data and .test."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.table import Table
from interp_core.data.readers.table_encoding import convert_table
from interp_core.data.readers.table_formats import read_table
from interp_core.data.readers.table_targets import ColumnRoles
from interp_core.data.samples import TRAIN, ReadContext, Samples, parse_split_name


def read_split_tables(root: Path, paths: Sequence[Path], context: ReadContext) -> Samples:
    """Read the tables `paths` below `root`, each of whose names gives the split of its rows.

    Sample submissions, files without labels and tables that name no split are left out. Without
    `context.options.target`, the target is the column that only an unlabelled file lacks.

    Raises:
        AmbiguousDataError: No file or several files are the training split, or the target is
            unclear.
        InputError: A table is invalid, or the labelled tables have different columns.
    """
    report = context.report
    split_by_path = _assign_files(root, paths, context)
    tables = [read_table(path, context.options) for path in split_by_path]
    train = tables[0]
    absent = [name for name in train.columns if any(_lacks_column(t, name) for t in tables[1:])]
    options = context.options
    # A sparse column may be empty in one file by chance; a target is filled in the training file.
    filled = [name for name in absent if train.cells[name].replace("", None).notna().mean() > 0.9]
    if filled and not options.target:
        options = options.model_copy(
            update={"target": _infer_target(train, filled, paths, context)}
        )
    target = ColumnRoles.from_table(train, ReadContext(options, context.reference_schema)).target
    has_submission = any(map(_is_submission, paths))
    labelled = [train]
    for table in tables[1:]:
        if _lacks_column(table, target) or (
            has_submission and split_by_path[table.path] != TRAIN and _is_constant(table, target)
        ):
            report.record_skipped(table.path, f"has no labels in column {target!r}")
        else:
            labelled.append(table)
    if len(labelled) < len(tables) and not context.reference_schema:
        kept = [train.find_column(name, "for --keep") for name in options.keep]
        unavailable = [name for name in absent if name not in (target, *kept)]
        for name in unavailable:
            report.record_skipped(f"{train.path}, column {name!r}", "is not in the unlabelled file")
        options = options.model_copy(update={"ignore": (*options.ignore, *unavailable)})
    splits = [split_by_path[table.path] for table in labelled]
    if len(set(splits)) > 1:
        report.notes.append(
            f"The files give the splits: {', '.join(t.path.name for t in labelled)}."
        )
    return convert_table(
        Table.from_tables(labelled),
        replace(context, options=options),
        np.repeat(splits, list(map(len, labelled))) if len(set(splits)) > 1 else None,
    )


def _assign_files(root: Path, paths: Sequence[Path], context: ReadContext) -> dict[Path, int]:
    """Return the split of each file that has one, training files first."""
    candidates = [path for path in paths if not _is_submission(path)]
    splits = {
        path: split
        for path in candidates
        if (split := _parse_file_split(path.relative_to(root))) is not None
    }
    if TRAIN not in splits.values():
        unnamed = [path for path in candidates if path not in splits]
        if len(unnamed) != 1:
            first, second = (*unnamed, *(path for path in paths if path not in unnamed))[:2]
            raise AmbiguousDataError(
                f"{root} contains both {first} and {second}. Pass one of them, or name them "
                "train and test."
            )
        splits[unnamed[0]] = TRAIN
    first_by_split: dict[int, Path] = {}
    for path, split in splits.items():
        other = first_by_split.setdefault(split, path)
        if _remove_shard_number(other) != _remove_shard_number(path):
            raise AmbiguousDataError(
                f"{other} and {path} are named for the same split. Pass one table with features "
                "and target, or leave one out with --exclude."
            )
    for path in paths:
        if path not in splits:
            reason = "is a sample submission" if _is_submission(path) else "names no split"
            context.report.record_skipped(path, reason)
    return dict(sorted(splits.items(), key=lambda item: item[1]))


def _parse_file_split(path: Path) -> int | None:
    words = (re.sub(r"([a-z])([A-Z])", r"\1 \2", part) for part in reversed(path.parts))
    return next((split for word in words if (split := parse_split_name(word)) is not None), None)


def _remove_shard_number(path: Path) -> Path:
    return path.with_stem(re.sub(r"[-_]\d{5}(-of-\d{5})?(-[0-9a-f]+)?$", "-shard", path.stem))


def _is_submission(path: Path) -> bool:
    return "submission" in path.stem.lower()


def _lacks_column(table: Table, name: str) -> bool:
    if name not in table.columns:
        return True
    return _is_constant(table, name) and table.factorize_column(name)[1][0] in ("", "?", "NA")


def _is_constant(table: Table, name: str) -> bool:
    cells = table.cells[name]
    return bool(cells[:100].nunique(dropna=False) == 1 == cells.nunique(dropna=False))


def _infer_target(
    train: Table, absent: list[str], paths: Sequence[Path], context: ReadContext
) -> str:
    """Return the only one of `absent`, or the only one that a sample submission asks for."""
    candidates = absent
    if len(absent) > 1 and (submission := next(filter(_is_submission, paths), None)):
        requested = read_table(submission, context.options).columns
        candidates = [name for name in absent if name in requested] or absent
    if len(candidates) > 1:
        raise AmbiguousDataError(
            f"Only {train.path} has the columns {', '.join(map(repr, candidates[:10]))}. "
            "Choose the one to predict with --target."
        )
    return candidates[0]
