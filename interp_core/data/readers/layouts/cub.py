"""The layout of CUB-200-2011 and NABirds: text files that are joined by an image id."""

from pathlib import Path

from interp_core.data.readers.layouts.directory import ImageDirectory
from interp_core.data.readers.layouts.label_file import LabelFile, build_table
from interp_core.data.readers.table_csv import read_text
from interp_core.errors import InputError

_SPLIT_BY_FLAG = {"1": "train", "0": "test"}


def read_cub_index(path: Path, directory: ImageDirectory) -> LabelFile | None:
    """Join images.txt with the files beside it. Return None if `path` is not such a file."""
    labels_path = path.with_name("image_class_labels.txt")
    if path.name != "images.txt" or labels_path not in directory.other_files:
        return None

    def read_values(name: str) -> dict[str, str]:
        if (values_path := path.with_name(name)) not in directory.other_files:
            return {}
        rows = (line.strip().split(maxsplit=1) for line in read_text(values_path).splitlines())
        return {row[0]: row[1] for row in rows if len(row) == 2}

    class_ids = read_values(labels_path.name)
    class_names = read_values("classes.txt")
    flags = read_values("train_test_split.txt")
    records = {}
    for number, (image_id, name) in enumerate(read_values(path.name).items(), 1):
        class_id = class_ids.get(image_id, "")
        records[number] = {"image": name, "class": class_names.get(class_id, class_id)}
        if flags:
            if (split := _SPLIT_BY_FLAG.get(flags.get(image_id, ""))) is None:
                raise InputError(
                    f"{path.with_name('train_test_split.txt')} has no 0 or 1 for the image id "
                    f"{image_id}. Add it."
                )
            records[number]["split"] = split
    companions = tuple(
        file for file in directory.other_files if file.parent == path.parent and file != path
    )
    table = build_table(path, records, "entry")
    return LabelFile(table, "image", companion_paths=companions) if records else None
