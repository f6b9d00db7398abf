import io
import json
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from interp_core.config import DataConfig
from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.readers.dispatch import read_samples
from interp_core.data.samples import ReadContext
from interp_core.errors import InputError
from tests.image_sets import (
    CLASSES,
    COUNT,
    LABELS,
    SPLIT_INDICES,
    build_pixels,
    format_rows,
    read_advised_values,
    read_labels,
    write_images,
    write_rows,
)
from tests.reading import read_dataset, write_text_file

TRAIN_ROWS, TEST_ROWS, EXTRA_ROWS = range(9), range(9, COUNT), range(20, 26)


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("labels.csv", "", "images/a {n}.png   {label}"),
        ("labels.txt", "# image class\n", "a {n}.png\t{label}"),
        ("labels.txt", "image class\n", "a {n}.png {label}"),
        ("labels.txt", "image,class\n", "a {n},{label}"),
        ("labels.csv", "file,label,width\n", "a {n}.png,{label},12"),
        ("labels.csv", "Our fruit;\n\n", "{label};a {n}.png"),
        ("metadata.jsonl", "", '{{"label": ["{label}"], "file_name": "images/a {n}.png"}}'),
    ],
)
def test_label_file_is_read_in_each_format(name, header, row):
    write_images("images/a {n}.png")
    write_rows(name, row, header=header)
    assert read_labels() == (LABELS, None)


def test_json_object_maps_names_to_labels():
    write_images("{n}.png")
    write_text_file("set/labels.json", json.dumps({f"{n}.png": LABELS[n] for n in range(COUNT)}))
    assert read_labels() == (LABELS, None)


def test_hugging_face_metadata_gives_labels_within_each_split():
    for split, rows in (("train", TRAIN_ROWS), ("test", TEST_ROWS)):
        write_images("{split}/{n}.png", rows)
        write_rows(f"{split}/metadata.jsonl", '{{"file_name":"{n}.png","label":"{label}"}}', rows)
    assert read_labels() == (LABELS, SPLIT_INDICES)


def test_hugging_face_parquet_has_class_names_splits_and_withheld_labels():
    metadata = json.dumps({"info": {"features": {"kind": {"names": CLASSES}}}})
    Path("set/data").mkdir(parents=True)
    shards = {"train-0": range(5), "train-1": range(5, 9), "test-0": [*TEST_ROWS, 20]}
    for name, rows in shards.items():
        records = []
        for n in rows:
            Image.fromarray(build_pixels(n)).save(buffer := io.BytesIO(), "PNG")
            image = {"bytes": buffer.getvalue(), "path": None}
            records.append({"image": image, "kind": n % 3 if n < COUNT else -1, "row": n})
        table = pa.Table.from_pylist(records, metadata={"huggingface": metadata})
        parquet.write_table(table, f"set/data/{name}.parquet")
    assert read_labels() == (LABELS, SPLIT_INDICES)
    sources = read_samples(Path("set/data/train-1.parquet"), ReadContext()).sources
    assert sources[0] == "train-1.parquet, row 1"


def write_one_hot(name, rows, classes=CLASSES, get_labels=lambda n: [LABELS[n]]):
    lines = [", ".join(["filename", *classes])]
    lines += [f"{n}.png, " + ", ".join(str(int(c in get_labels(n))) for c in classes) for n in rows]
    write_text_file(f"set/{name}", "\n".join(lines))


def test_roboflow_columns_may_differ_between_splits_and_unlabelled_rows_are_left_out():
    write_images("{split}/{n}.png")
    write_images("test/{n}.png", [20])
    write_one_hot("train/_classes.csv", TRAIN_ROWS)
    write_one_hot(
        "test/_classes.csv",
        [*TEST_ROWS, 20],
        ("Unlabeled", *CLASSES),
        lambda n: LABELS[n : n + 1] or ["Unlabeled"],
    )
    assert read_labels() == (LABELS, SPLIT_INDICES)


def test_one_hot_rows_with_several_or_no_flags_are_refused():
    write_images("{n}.png")
    write_one_hot("truth.csv", range(COUNT), get_labels=lambda n: [LABELS[n], "fig"])
    with pytest.raises(AmbiguousDataError, match="line 3 gives several labels"):
        read_labels()
    assert read_labels(target="kiwi")[0] == list("010") * 4
    write_one_hot("truth.csv", range(COUNT), CLASSES[:2])
    with pytest.raises(AmbiguousDataError, match="line 4 has 0 in every"):
        read_labels()


@pytest.mark.parametrize("separator", [" ", "|", "; "])
def test_several_labels_an_image_are_refused_unless_combinations_are_classes(separator):
    write_images("{n}.png")
    tags = ["fig", f"fig{separator}kiwi", "kiwi", f"kiwi{separator}fig"] * 3
    rows = "".join(f'{n}.png,"{tag}"\n' for n, tag in enumerate(tags))
    write_text_file("set/labels.csv", f"name,tags\n{rows}")
    with pytest.raises(AmbiguousDataError, match="several labels an image"):
        read_labels()
    assert read_labels(task="classification")[0] == ["fig", "fig + kiwi", "kiwi", "fig + kiwi"] * 3


def test_labels_of_several_words_are_single_labels():
    write_images("{n}.png")
    labels = ["milk", "sour milk", "sour cream"] * 4
    write_text_file("set/labels.txt", "".join(f"{n}.png {x}\n" for n, x in enumerate(labels)))
    assert read_labels()[0] == labels


@pytest.mark.parametrize("test_row", [None, "{n}.png,9", "{n}.png,9,"])
def test_kaggle_placeholders_and_unlabelled_rows_are_left_out(test_row):
    write_images("train_images/{n}.png")
    write_images("test_images/{n}.png", EXTRA_ROWS)
    write_rows("train.csv", "{n}.png,{n},{label}", header="image,site,fruit\n")
    write_rows("sampleSubmission.csv", "{n}.png,fig", EXTRA_ROWS, "image,fruit\n")
    if test_row:
        header = "image,site,fruit\n" if test_row.endswith(",") else "image,site\n"
        write_rows("test.csv", test_row, EXTRA_ROWS, header)
    assert read_labels() == (LABELS, None)


def test_constant_test_labels_are_refused_with_the_exclude_option():
    write_images("{n}.png", [*range(COUNT), *EXTRA_ROWS])
    write_rows("train.csv", "{n}.png,{label}")
    write_rows("test.csv", "{n}.png,fig", EXTRA_ROWS)
    assert read_labels(exclude=read_advised_values("--exclude")) == (LABELS, None)


def build_label_studio_tasks(url):
    def build_annotation(label, **flags):
        result = {"type": "choices", "from_name": "fruit", "to_name": "image"}
        return {"result": [result | {"value": {"choices": [label]}}], **flags}

    tasks = [
        {"id": n, "data": {"image": location}, "annotations": [build_annotation(LABELS[n % COUNT])]}
        for n, location in enumerate(format_rows(url, range(COUNT + 1)))
    ]
    tasks[0]["annotations"].append(build_annotation("lime", was_cancelled=True))
    tasks[1]["annotations"] *= 2
    tasks[COUNT]["annotations"] = []
    return tasks


@pytest.mark.parametrize(
    "url",
    [
        "/data/upload/3/0a1b2c3d-a_{n}.png",
        "/data/local-files/?d=photos/a%20{n}.png",
        "https://example.com/a%20{n}.png?signature=1",
    ],
)
def test_label_studio_json_uses_submitted_annotations(url):
    write_images("photos/a {n}.png", range(COUNT + 1))
    write_text_file("set/project-3.json", json.dumps(build_label_studio_tasks(url)))
    assert read_labels() == (LABELS, None)


@pytest.mark.parametrize("export_format", ["CSV", "TSV", "JSON_MIN"])
def test_label_studio_converter_output_is_read(export_format):
    from label_studio_sdk.converter import Converter

    write_images("a_{n}.png", range(COUNT + 1))
    tasks = build_label_studio_tasks("/data/upload/3/0a1b2c3d-a_{n}.png")
    write_text_file("tasks.json", json.dumps(tasks))
    choices = "".join(f'<Choice value="{name}"/>' for name in CLASSES)
    config = f'<Image name="image" value="$image"/><Choices name="fruit" toName="image">{choices}'
    converter = Converter(f"<View>{config}</Choices></View>", ".")
    converter.convert("tasks.json", "set", export_format, is_dir=False)
    assert read_labels() == (LABELS, None)


def test_disagreeing_annotations_are_refused_unless_skipped():
    write_images("a_{n}.png", range(COUNT + 1))
    tasks = build_label_studio_tasks("a_{n}.png")
    tasks[0]["annotations"][1]["was_cancelled"] = False
    write_text_file("set/export.json", json.dumps(tasks))
    with pytest.raises(AmbiguousDataError, match=r"task 1 .* --skip-broken"):
        read_labels()
    assert read_labels(skip_broken=True)[0] == LABELS[1:]


def test_cub_files_are_joined_by_id():
    write_images("images/{n}.png")
    write_rows("images.txt", "{n} {n}.png")
    write_rows("image_class_labels.txt", "{n} {id}", range(COUNT)[::-1])
    write_rows("classes.txt", "{id} {label}", range(3))
    write_text_file("set/train_test_split.txt", "".join(f"{n} {int(n < 9)}\n" for n in range(12)))
    assert read_labels() == (LABELS, SPLIT_INDICES)


def test_tiny_imagenet_combines_directories_and_annotations():
    write_images("train/{label}/images/{n}.png", TRAIN_ROWS)
    write_images("val/images/{n}.png", TEST_ROWS)
    write_images("test/images/{n}.png", EXTRA_ROWS)
    write_rows("train/fig/fig_boxes.txt", "{n}.png\t0\t1\t9\t{n}", [0, 3, 6])
    write_rows("val/val_annotations.txt", "{n}.png\t{label}\t0\t1\t9\t{n}", TEST_ROWS)
    assert read_labels() == (LABELS, [0] * 9 + [1] * 3)


def test_lists_of_ids_give_splits_and_are_named_after_the_files():
    write_images("images/{label}_{n}.png", range(COUNT + 1))
    for name, rows in (("list", range(COUNT)), ("trainval", TRAIN_ROWS), ("test", TEST_ROWS)):
        write_rows(f"annotations/{name}.txt", "{label}_{n} {id} 1", rows)
    assert read_labels() == read_labels(label_pattern="([a-z]+)_") == (LABELS, SPLIT_INDICES)


def test_lists_of_names_split_class_directories_and_other_text_is_ignored():
    write_images("images/{label}/{n}.png", range(COUNT + 1))
    write_rows("meta/train.txt", "{label}/{n}", TRAIN_ROWS)
    write_rows("meta/test.txt", "{label}/{n}", TEST_ROWS)
    write_rows("md5sum.txt", "ab{n}cdef  images/{label}/{n}.png")
    write_rows("notes.txt", "{n}.png is blurred", [3, 4])
    assert read_labels() == (LABELS, SPLIT_INDICES)


def test_list_with_several_unnamed_columns_is_refused_with_the_target_option():
    write_images("{n}.png")
    write_rows("labels.csv", "{n}.png  {label}  {n}")
    (target,) = read_advised_values("--target")
    assert read_labels(target=target) == (LABELS, None)


def test_competing_label_files_are_refused_with_the_exclude_option():
    write_images("{n}.png")
    write_rows("a.csv", "{n}.png,{id}")
    write_rows("b.csv", "{n}.png,{label}")
    assert read_labels(exclude=read_advised_values("--exclude")[:1]) == (LABELS, None)


@pytest.mark.parametrize(
    ("column", "is_numeric"), [("ClassId", False), ("label", False), ("age", True), ("x", None)]
)
def test_many_integers_are_classes_or_quantities_by_the_name_of_their_column(column, is_numeric):
    write_images("p{n}.png", range(25))
    write_rows("labels.csv", "p{n}.png,{n}", range(25), f"file,{column}\n")
    if is_numeric is None:
        assert read_advised_values("--task") == ("classification", "regression")
    else:
        assert read_samples(Path("set"), ReadContext()).labels.is_numeric == is_numeric


def test_invalid_flag_raises_with_its_cell():
    write_images("{n}.png")
    write_one_hot("_classes.csv", range(COUNT))
    path = Path("set/_classes.csv")
    path.write_text(path.read_text().replace("\n3.png, 1", "\n3.png, x"))
    with pytest.raises(InputError, match="line 5, column 'fig' contains 'x'"):
        read_labels()


def test_refusal_names_the_label_file_that_matches_no_image():
    write_images("images/{n}.png")
    write_rows("labels.csv", "other{n}.png,{label}", header="file,label\n")
    with pytest.raises(AmbiguousDataError, match=r"labels\.csv names none of the images"):
        read_labels()


def test_class_directories_are_read_for_a_model_that_was_trained_from_a_label_file():
    write_images("{label}/{n}.png")
    context = ReadContext(DataConfig(target="column 2"), read_dataset("set"))
    assert read_labels(context=context) == (LABELS, None)
