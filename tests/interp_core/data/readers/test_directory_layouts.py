import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from interp_core.config import DataConfig, SplitConfig
from interp_core.data.ingestion_report import AmbiguousDataError
from interp_core.data.samples import ReadContext
from interp_core.errors import InputError
from tasks.datasets.inspection import inspect_source
from tests.image_sets import (
    CLASSES,
    COUNT,
    LABELS,
    SPLIT_INDICES,
    build_pixels,
    read_advised_values,
    read_labels,
    save_image,
    write_images,
    write_rows,
)


def to_mask(pixels):
    return (pixels[..., 0] > 128).astype(np.uint8) * 255


def inspect_set():
    return inspect_source("set", DataConfig(), SplitConfig(), contact_sheet_path=None, home=Path())


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("{label}/{n}.jpg", "{label}/{n}.png"),
        ("{label}/{n}.png", "{label}/{n}_mask.png"),
        ("{label}/{n}.png", "{label}/{n}_lesion.png"),
        ("{label}/images/{n}.png", "{label}/masks/{n}.png"),
        ("images/{label}/{n}.jpg", "segmentations/{label}/{n}.png"),
    ],
)
def test_masks_are_left_out(images, masks):
    write_images(images)
    write_images(masks, transform=to_mask)
    assert read_labels() == (LABELS, None)


@pytest.mark.parametrize(
    "name", ["{label}/thumbnails/{n}.png", "{label}/{n}_thumb.png", "{label}/{n}-8x8.png"]
)
def test_thumbnails_are_left_out_and_do_not_set_the_size(name):
    write_images("{label}/{n}.png", transform=lambda pixels: pixels.repeat(2, 0).repeat(2, 1))
    write_images(name)
    inspection = inspect_set()
    assert (inspection.samples, inspection.input_shape) == (COUNT, (3, 24, 24))
    assert inspection.format_lines()[-1].endswith("of '0.png'; likewise 11 more.")


def test_photographs_that_share_a_stem_and_a_class_named_mask_are_samples():
    for index in range(COUNT):
        name = f"set/{('mask', 'no_mask')[index % 2]}/{index // 4}.{('png', 'jpg')[index // 2 % 2]}"
        save_image(name, build_pixels(index))
    assert read_labels()[0] == ["mask", "no_mask"] * 6


@pytest.mark.parametrize("name", ["{label}/thumbs/t{n}.png", "{label}/{n}_thumb.png"])
def test_unconfirmed_thumbnails_are_refused_with_the_exclude_option(name):
    write_images("{label}/{n}.png")
    write_images(name, transform=np.flipud)
    assert read_labels(exclude=read_advised_values("--exclude")) == (LABELS, None)


@pytest.mark.parametrize("glob", ["old", "old/", "*/old/*", "**/old/**", "x*.PNG", "./*/old"])
def test_exclude_matches_files_and_directories(glob):
    write_images("{label}/{n}.png")
    write_images("{label}/old/x{n}.png", range(20, 26))
    assert read_labels(exclude=(glob,)) == (LABELS, None)


def test_rows_of_excluded_images_are_not_broken():
    write_images("{n}.png")
    write_rows("labels.csv", "{n}.png,{label}")
    assert read_labels(exclude=("1?.png",))[0] == LABELS[:10]


@pytest.mark.parametrize(
    ("name", "split_indices"),
    [
        ("images/{label}_{n}.png", None),
        ("{label} ({n}).png", None),
        ("{split}/{label}.{n}.png", SPLIT_INDICES),
    ],
)
def test_class_in_file_name_is_refused_with_a_pattern_that_reads_it(name, split_indices):
    write_images(name)
    (pattern,) = read_advised_values("--label-pattern")
    assert read_labels(label_pattern=pattern) == (LABELS, split_indices)
    assert "--label-pattern" in inspect_set().problems[0]


@pytest.mark.parametrize("pattern", [r"^([a-z]+)_", r"(.+)_\d+$", r"all/([a-z]+)"])
def test_label_pattern_matches_the_name_the_stem_or_the_path(pattern):
    write_images("all/{label}_{n}.png")
    assert read_labels(label_pattern=pattern)[0] == LABELS


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("(", "not valid"), ("fig", "no group"), ("(z)", "no image"), ("(fig|kiwi)", "lime_11")],
)
def test_label_pattern_that_does_not_label_every_image_raises(pattern, message):
    write_images("{label}_{n}.png")
    with pytest.raises(InputError, match=message):
        read_labels(label_pattern=pattern)


@pytest.mark.parametrize("name", ["test/{n}.png", "test/unknown/{n}.png", "seg_pred/{n}.png"])
def test_unlabelled_test_directory_is_left_out(name):
    write_images("train/{label}/{n}.png")
    write_images(name, range(20, 26))
    assert read_labels() == (LABELS, [0] * COUNT)


def test_directory_beside_the_splits_is_refused_with_the_exclude_option():
    write_images("{split}/{label}/{n}.png")
    write_images("figures [old]/{n}.png", range(20, 26))
    assert read_labels(exclude=read_advised_values("--exclude")) == (LABELS, SPLIT_INDICES)


def test_directories_that_differ_by_case_are_one_class():
    write_images("train/{label}/{n}.png", range(9))
    for index in range(9, COUNT):
        save_image(f"set/test/{LABELS[index].title()}/{index}.png", build_pixels(index))
    assert read_labels() == (LABELS, SPLIT_INDICES)


def test_avif_is_read_and_an_unsupported_format_is_broken():
    write_images("{label}/{n}.png", [0, 1, 3, 4])
    save_image("set/lime/2.avif", build_pixels(2), "AVIF")
    assert set(read_labels()[0]) == set(CLASSES)
    Path("set/lime/2.avif").write_bytes(b"\0\0\0\x18ftypheic")
    Path("set/lime/2.avif").rename("set/lime/2.heic")
    with pytest.raises(InputError, match=r"2\.heic cannot be read.*convert it"):
        read_labels()
    read_labels(context=(context := ReadContext(DataConfig(skip_broken=True))))
    assert "The class 'lime' is lost" in context.report.notes[0]


@pytest.mark.parametrize("archive_format", ["tar", "gztar", "xztar"])
def test_tar_archive_is_read_as_its_directory(archive_format):
    write_images("{split}/{label}/{n}.png")
    path = Path(shutil.make_archive("packed", archive_format, "set"))
    assert read_labels(path) == (LABELS, SPLIT_INDICES)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="cannot be read as a tar archive"):
        read_labels(path)


@pytest.mark.parametrize(
    ("name", "entry_type", "message"),
    [("../1.png", tarfile.REGTYPE, "outside"), ("1.png", tarfile.SYMTYPE, "symbolic link")],
)
def test_tar_entry_that_leaves_the_directory_is_rejected(name, entry_type, message):
    with tarfile.open("set.tar", "w") as archive:
        entry = tarfile.TarInfo(name)
        entry.type = entry_type
        archive.addfile(entry, io.BytesIO())
    with pytest.raises(InputError, match=message):
        read_labels("set.tar")


def test_medmnist_keys_are_read_and_several_labels_are_refused():
    images = np.stack([build_pixels(index) for index in range(COUNT)])
    labels = np.arange(COUNT)[:, None] % 3

    def save_arrays(labels):
        train = {"train_images": images[:9], "train_labels": labels[:9]}
        np.savez("m.npz", **train, test_images=images[9:], test_labels=labels[9:])

    for encoded in (labels, labels == np.arange(3)):
        save_arrays(encoded)
        assert read_labels("m.npz") == (list("012") * 4, SPLIT_INDICES)
    save_arrays(labels <= np.arange(3))
    with pytest.raises(AmbiguousDataError, match="has 3 labels"):
        read_labels("m.npz")


def test_class_in_an_unknown_format_is_broken():
    write_images("{label}/{n}.png")
    for index in range(3):
        write_rows(f"plum/{index}.nrrd", "voxels")
        write_rows(f"annotations/{index}.xml", "<box/>")
    with pytest.raises(InputError, match=r"^set/plum looks like a class"):
        read_labels()
    assert read_labels(exclude=("plum",)) == (LABELS, None)
