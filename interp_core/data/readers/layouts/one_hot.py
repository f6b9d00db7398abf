"""Tables with a column of flags for each class, as Roboflow and ISIC export them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.layouts.label_file import LabelFile
from interp_core.data.readers.layouts.target_column import LABEL_COLUMN
from interp_core.data.samples import ReadContext
from interp_core.errors import InputError

CLASS_COLUMN = "(one-hot columns)"
"""The name of the column that replaces the flags."""
_FLAG_BY_TEXT = {"0": False, "1": True, "false": False, "true": True, "": False}
_ROBOFLOW_FILE = "_classes"
_ROBOFLOW_UNLABELLED = "Unlabeled"


def decode_one_hot(label_files: Sequence[LabelFile], context: ReadContext) -> list[LabelFile]:
    """Replace the flags by `CLASS_COLUMN`, if all files are one-hot and no other target is set.

    Raises:
        InputError: A column of flags has another value.
        AmbiguousDataError: A row has several flags set, or none and `skip_broken` is not set.
    """
    flags = [_read_flags(label_file, context) for label_file in label_files]
    if context.options.target not in ("", CLASS_COLUMN) or any(frame.empty for frame in flags):
        return list(label_files)
    return [_decode_one_hot(*pair, context) for pair in zip(label_files, flags, strict=True)]


def _read_flags(label_file: LabelFile, context: ReadContext) -> pd.DataFrame:
    """Return the columns of flags as booleans; none if they are attributes beside a label."""
    table, options = label_file.table, context.options
    reserved = {name.casefold() for name in (options.group, *options.ignore)}
    columns = [name for name in label_file.value_columns if name.casefold() not in reserved]
    texts = {name: table.get_column_text(name) for name in columns}
    flags = pd.DataFrame(
        {
            name: [_FLAG_BY_TEXT[cell] for cell in cells]
            for name, cells in texts.items()
            if set(cells) <= _FLAG_BY_TEXT.keys() and any(cells)
        }
    )
    if table.path.stem == _ROBOFLOW_FILE or flags.empty:
        return flags
    is_exclusive = bool((flags.sum(axis=1) == 1).all())
    has_label_column = any(map(LABEL_COLUMN.fullmatch, columns))
    is_one_hot = is_exclusive or (label_file.has_header and columns[-1] in flags)
    return flags if flags.shape[1] > 1 and is_one_hot and not has_label_column else pd.DataFrame()


def _decode_one_hot(label_file: LabelFile, flags: pd.DataFrame, context: ReadContext) -> LabelFile:
    table = label_file.table
    is_roboflow = table.path.stem == _ROBOFLOW_FILE
    names = np.array(flags.columns, object)
    counts = flags.to_numpy().sum(1)
    if len(rows := np.flatnonzero(counts > 1)) and context.options.task != "classification":
        first, second = names[flags.to_numpy()[rows[0]]][:2]
        raise AmbiguousDataError(
            f"{table.format_row_location(int(rows[0]))} gives several labels an image, {first!r} "
            f"and {second!r}, but a model predicts one. Pass --target with one of the columns, or "
            "--task classification to make each combination a class."
        )
    rows = np.flatnonzero(counts == 0)
    for name in label_file.value_columns if len(rows) else ():
        cells = table.get_column_text(name)
        is_flag = np.array([cell in _FLAG_BY_TEXT for cell in cells])
        if 0.5 < is_flag.mean() < 1:
            row = int(is_flag.argmin())
            raise InputError(
                f"{table.format_row_location(row)}, column {name!r} contains {cells[row]!r}. "
                "Use 0 or 1."
            )
    if len(rows) and not (is_roboflow or context.options.skip_broken):
        raise AmbiguousDataError(
            f"{table.format_row_location(int(rows[0]))} has 0 in every class's column, as "
            f"{len(rows)} rows do. Add a column for their class, pass --target with one of the "
            "columns, or leave them out with --skip-broken."
        )
    labels = [" + ".join(sorted(names[row])) for row in flags.to_numpy()]
    if is_roboflow:
        labels = ["" if label == _ROBOFLOW_UNLABELLED else label for label in labels]
    cells = table.cells.drop(columns=flags.columns).assign(**{CLASS_COLUMN: labels})
    table = replace(table, cells=cells, categorical_columns=(CLASS_COLUMN,))
    return replace(label_file, table=table, may_be_unlabelled=True)
