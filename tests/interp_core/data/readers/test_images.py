import shutil
import struct
import unicodedata
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from interp_core.data.ingestion_report import IngestionReport
from interp_core.errors import InputError
from tests.reading import compute_digest, list_splits, read_dataset, write_text_file

CLASS_NAMES = np.repeat(["crème brûlée", "tarte"], 6)
IMAGES = np.random.default_rng(0).integers(256, size=(12, 5, 7, 3), dtype=np.uint8)
IMAGES[:4] = IMAGES[:4, ..., :1]


def write_images(
    root, get_path=lambda index: f"{CLASS_NAMES[index]}/{index:02}.png", save=None, images=IMAGES
):
    for index, pixels in enumerate(images):
        (path := Path(root, get_path(index))).parent.mkdir(parents=True, exist_ok=True)
        if not (save and save(index, Image.fromarray(pixels), path)):
            Image.fromarray(pixels).save(path, "PNG")
    return Path(root)


def save_in_varying_mode(index, image, path):
    sixteen_bit = Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 257)
    rotated = image.transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[0x0112] = 6
    converted, file_format, options = {
        0: (image.convert("L"), "PNG", {}),
        1: (sixteen_bit, "PNG", {}),
        2: (sixteen_bit, "TIFF", {}),
        4: (image.convert("RGBA"), "PNG", {}),
        5: (image.quantize(), "GIF", {}),
        6: (image.convert("CMYK"), "TIFF", {}),
        7: (rotated, "PNG", {"exif": exif}),
        8: (rotated, "TIFF", {"exif": exif}),
    }.get(index, (image, "BMP", {}))
    converted.save(path, file_format, **options)
    return True


def test_mode_orientation_unicode_form_and_system_files_do_not_change_the_dataset():
    def get_nfd_path(index):
        return f"{unicodedata.normalize('NFD', CLASS_NAMES[index])}/{index:02}.PNG"

    mixed = write_images("mixed", get_nfd_path, save_in_varying_mode)
    report = IngestionReport()
    ignored_paths = ("README.md", "tarte/.DS_Store", "tarte/Thumbs.db", "__MACOSX/tarte/._06.png")
    for ignored_path in ignored_paths:
        write_text_file(f"mixed/{ignored_path}", "no image")
    assert compute_digest(mixed, account=report) == compute_digest(write_images("clean"))
    assert len(report.skipped) == len(ignored_paths)
    assert report.sizes == {"7×5": 12}
    assert read_dataset("clean").input_shape == (3, 5, 7)


@pytest.mark.parametrize(
    "labels",
    [
        "file,dish\n"
        + "".join(f"{index:02}.png,{name}\n" for index, name in enumerate(CLASS_NAMES)),
        "\ufeffOur dishes\r\n\r\nid;dish\r\n"
        + "".join(f"{index:02};{CLASS_NAMES[index]}\r\n" for index in range(11, -1, -1)),
        "".join(
            f"C:\\Photos\\all\\{index:02}.PNG,{name}\n" for index, name in enumerate(CLASS_NAMES)
        ),
    ],
    ids=["plain", "spreadsheet", "no header"],
)
def test_label_table_matches_class_directories(labels):
    write_images("flat", lambda index: f"all/{index:02}.png")
    write_text_file("flat/labels.csv", labels)
    shutil.make_archive("flat", "zip", ".", "flat")
    assert (
        compute_digest("flat")
        == compute_digest("flat.zip")
        == compute_digest(write_images("clean"))
    )


def test_zip_npz_and_torch_datasets_match_class_directories():
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import ToTensor

    clean = write_images("clean")
    shutil.make_archive("packed", "zip", ".", "clean")
    np.savez("bytes.npz", x=IMAGES, y=CLASS_NAMES)
    np.savez_compressed("floats.npz", X=IMAGES.transpose(0, 3, 1, 2) / 255, y=CLASS_NAMES[:, None])
    np.savez("fortran.npz", x=np.asfortranarray(IMAGES), y=CLASS_NAMES)
    sources = ["packed.zip", "bytes.npz", "floats.npz", "fortran.npz", ImageFolder(clean)]
    sources.append(ImageFolder(clean, ToTensor()))
    assert {compute_digest(source) for source in sources} == {compute_digest(clean)}
    normalised = torch.utils.data.TensorDataset(torch.randn(9, 3, 4, 4), torch.arange(9) % 2)
    with pytest.raises(InputError, match="not normalised"):
        read_dataset(normalised)


def test_images_are_resized_to_the_median_and_12_bit_images_use_the_full_range():
    root = write_images("set")
    report = IngestionReport()
    Image.new("RGB", (700, 500), (10, 200, 30)).save(root / "tarte/large.JPG", quality=95)
    data = read_dataset(root, report)
    assert (data.input_shape, report.sizes) == ((3, 5, 7), {"7×5": 12, "700×500": 1})
    all_images = np.concatenate([split.values for split in list_splits(data)]).astype(int)
    assert (abs(all_images - np.reshape([10, 200, 30], (3, 1, 1))).max((1, 2, 3)) < 4).sum() == 1

    grey = IMAGES[..., 0]
    scans = read_dataset(
        write_images("scans", images=(grey / 255 * 4095).round().astype(np.uint16))
    )
    assert np.array_equal(
        scans.train.values, read_dataset(write_images("grey", images=grey)).train.values
    )


def test_predefined_splits_keep_their_labels_when_one_lacks_a_class():
    classes = ["1", "2", "10"] * 4
    splits = ["train"] * 6 + ["Val"] * 3 + ["train", "test", "test"]
    data = read_dataset(
        write_images("set", lambda index: f"{splits[index]}/{classes[index]}/{index}.png")
    )
    assert (data.classes, list(map(len, list_splits(data)))) == (("1", "2", "10"), [7, 3, 2])
    class_by_image = {
        image.transpose(2, 0, 1).tobytes(): name
        for image, name in zip(IMAGES, classes, strict=True)
    }
    for split in list_splits(data):
        assert [class_by_image[image.tobytes()] for image in split.values] == [
            data.classes[y] for y in split.labels
        ]


@pytest.mark.parametrize(
    ("image_pattern", "table_pattern"),
    [
        ("{split}_set/{name}/{n}.png", ""),
        ("seg_{split}/seg_{split}/{name}/{n}.png", ""),
        ("{name}/{split}/{n}.png", ""),
        ("{split}/{n}.png", "labels.csv"),
        ("{split}/{index_in_split}.png", "{split}.csv"),
        ("{split}/{index_in_split}.png", "{split}/labels.csv"),
    ],
)
def test_predefined_test_split_is_detected_in_every_layout(image_pattern, table_pattern):
    records = [
        {"split": "train" if index % 6 > 1 else "test", "name": CLASS_NAMES[index], "n": index}
        for index in range(12)
    ]
    for entry in records:
        entry["index_in_split"] = sum(
            other["split"] == entry["split"] for other in records[: entry["n"]]
        )
    write_images("set", lambda index: image_pattern.format(**records[index]))
    for row, entry in enumerate(reversed(records) if table_pattern else ()):
        path = Path("set", table_pattern.format(**entry))
        existing_text = path.read_text() if path.exists() else ",file,dish\n"
        path.write_text(
            f"{existing_text}{row},{Path(image_pattern.format(**entry)).name},{entry['name']}\n"
        )
    data = read_dataset("set")
    actual = {
        (image.tobytes(), data.classes[y])
        for image, y in zip(data.test.values, data.test.labels, strict=True)
    }
    assert actual == {
        (IMAGES[index].transpose(2, 0, 1).tobytes(), CLASS_NAMES[index]) for index in (0, 1, 6, 7)
    }


def test_class_may_be_named_train():
    root = write_images("set", lambda index: f"{('car', 'train')[index % 2]}/{index}.png")
    assert read_dataset(root).classes == ("car", "train")


def build_oversized_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 9500, 9500, 8, 0, 0, 0, 0)
    chunk = b"\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header))
    return b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT"


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (lambda content: b"<html>", "not an image"),
        (lambda content: content[:70], "truncated"),
        (lambda content: build_oversized_png(), "more than 80,000,000 pixels"),
    ],
)
def test_unreadable_image_raises_unless_skip_broken_is_set(corrupt, reason):
    path = write_images("set") / "tarte/07.png"
    path.write_bytes(corrupt(path.read_bytes()))
    shutil.make_archive("set", "zip", "set")
    with pytest.raises(InputError, match=f"set.zip/tarte/07.png cannot be read: .*{reason}"):
        read_dataset("set.zip")
    assert (
        sum(
            map(
                len, list_splits(read_dataset("set", report := IngestionReport(), skip_broken=True))
            )
        )
        == 11
    )
    assert [entry.path for entry in report.skipped] == ["set/tarte/07.png"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.png,tarte", "line 14 refers to 'gone.png'"),
        ("00.png,tarte", "line 2 and .* values differ"),
    ],
)
def test_invalid_label_row_raises_with_its_line_number(row, message):
    write_images("flat", lambda index: f"{index:02}.png")
    rows = "".join(f"{index:02}.png,{name}\n" for index, name in enumerate(CLASS_NAMES))
    write_text_file("flat/labels.csv", f"file,dish\n{rows}{row}\n")
    with pytest.raises(InputError, match=message):
        read_dataset("flat")


@pytest.mark.parametrize("name", ["../escaped.png", "a\\..\\..\\escaped.png", "{}/escaped.png"])
def test_archive_path_traversal_is_rejected(tmp_path, monkeypatch, name):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.writestr(name.format(tmp_path), b"x")
    with pytest.raises(InputError, match="outside the extraction directory"):
        read_dataset("set.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["set.zip"]


def test_zip_bomb_is_rejected_before_extraction(monkeypatch):
    monkeypatch.setattr("interp_core.data.readers.archives.RATIO_EXEMPT_BYTES", 1000)
    np.savez_compressed("bomb.npz", x=np.zeros(10**6), y=np.zeros(1))
    with pytest.raises(InputError, match="extracts to 8,000,"):
        read_dataset("bomb.npz")


def test_npz_keeps_its_test_split_and_is_never_unpickled():
    y = np.arange(12) % 2
    np.savez("a.npz", x_train=IMAGES[:9], y_train=y[:9], x_test=IMAGES[9:], y_test=y[9:])
    test = read_dataset("a.npz").test.values.transpose(0, 2, 3, 1)
    assert sorted(test.tolist()) == sorted(IMAGES[9:].tolist())
    np.savez("b.npz", x=IMAGES, y=y.astype(object))
    with pytest.raises(InputError, match="never unpickled"):
        read_dataset("b.npz")
