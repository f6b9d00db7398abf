"""Size-limited reading of tar and zip archives, including .npz and .xlsx files."""

import errno
import gzip
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.readers.listing import MAX_FILE_COUNT
from interp_core.errors import InputError

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
ARCHIVE_SUFFIXES = (".zip", *TAR_SUFFIXES)
MAX_EXTRACTED_BYTES = 2**38
MAX_COMPRESSION_RATIO = 200
RATIO_EXEMPT_BYTES = 2**27
"""`MAX_COMPRESSION_RATIO` does not apply to an archive that extracts to at most this size."""
_UTF8_NAME_FLAG = 0x800

_Entry = tuple[PureWindowsPath, int, Callable[[], IO[bytes] | None]]
"""A file's name in an archive, its size in bytes, and a function that opens it."""


def is_archive(path: Path) -> bool:
    """Return whether `path` has the suffix of an archive that `extract_archive` reads."""
    return path.name.lower().endswith(ARCHIVE_SUFFIXES)


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip archive after checking its declared size and entry count.

    The declared sizes are binding, because `zipfile` reads no more than an entry declares.

    Raises:
        InputError: The archive exceeds a limit or is corrupt.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            _check_limits(path, sum(entry.file_size for entry in entries), len(entries))
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read: {error}. Save it again.") from error


@contextmanager
def extract_archive(path: Path, report: IngestionReport) -> Iterator[Path]:
    """Extract a zip or tar archive and yield the temporary directory, which messages call `path`.

    Raises:
        InputError: The archive is corrupt or too large, or an entry's name is a path traversal,
            a duplicate or too long.
    """
    is_tar = path.name.lower().endswith(TAR_SUFFIXES)
    with create_aliased_temporary_directory(str(path), report) as directory:
        with (_open_tar_entries if is_tar else _open_zip_entries)(path) as entries:
            size = sum(entry_size for _, entry_size, _ in entries)
            if size > (free_bytes := shutil.disk_usage(directory).free):
                raise InputError(
                    f"Extracting {path} needs {size:,} bytes, but {free_bytes:,} are free. "
                    "Set TMPDIR to a larger disk."
                )
            for entry in entries:
                _extract_entry(path, entry, directory)
        yield directory


@contextmanager
def create_aliased_temporary_directory(alias: str, report: IngestionReport) -> Iterator[Path]:
    """Yield a temporary directory; replace its path by `alias` in `InputError`s and `report`."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            yield Path(directory)
        except InputError as error:
            raise type(error)(str(error).replace(directory, alias)) from error
        for entry in report.skipped:
            entry.path = entry.path.replace(directory, alias)
            entry.reason = entry.reason.replace(directory, alias)


def _check_limits(path: Path, size: int, file_count: int) -> None:
    ratio_limit = max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    if size > min(MAX_EXTRACTED_BYTES, ratio_limit) or file_count > MAX_FILE_COUNT:
        raise InputError(
            f"{path} extracts to {size:,} bytes in {file_count:,} files. The limits are "
            f"{MAX_COMPRESSION_RATIO} times the archive size, 256 GiB and "
            f"{MAX_FILE_COUNT:,} files. If the data is valid, save it without compression."
        )


@contextmanager
def _open_zip_entries(path: Path) -> Iterator[list[_Entry]]:
    with open_archive(path) as archive:
        yield [
            (_decode_entry_name(entry), entry.file_size, partial(archive.open, entry))
            for entry in archive.infolist()
            if not (entry.is_dir() or entry.filename.endswith("\\"))
        ]


@contextmanager
def _open_tar_entries(path: Path) -> Iterator[list[_Entry]]:
    """List regular files. A hard link becomes a copy of its target."""
    try:
        with tarfile.open(path) as archive:
            entries: list[_Entry] = []
            total_size = 0
            size_by_name: dict[str, int] = {}
            for member in archive:
                if member.isfile() or member.islnk():
                    size = size_by_name.get(member.linkname, member.size)
                    size_by_name[member.name] = size
                    total_size += size
                    open_member = partial(archive.extractfile, member)
                    entries.append((PureWindowsPath(member.name), size, open_member))
                elif not member.isdir():
                    raise InputError(
                        f"{path} contains {member.name!r}, which is a symbolic link or a device. "
                        "Create the archive with `tar --dereference`."
                    )
                _check_limits(path, total_size, len(entries))
            yield entries
    except (
        tarfile.TarError,
        gzip.BadGzipFile,
        lzma.LZMAError,
        zlib.error,
        EOFError,
        KeyError,
    ) as error:
        raise InputError(f"{path} cannot be read as a tar archive. Save it again.") from error


def _extract_entry(path: Path, entry: _Entry, directory: Path) -> None:
    name, _, open_entry = entry
    if name.anchor or ".." in name.parts:
        raise InputError(
            f"{path} contains {name.as_posix()!r}, which is outside the extraction directory. "
            "Do not trust this archive."
        )
    if (source := open_entry()) is None:
        return
    output_path = directory.joinpath(*name.parts)
    try:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with source, output_path.open("xb") as destination:
            shutil.copyfileobj(source, destination)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{path} contains {name} twice. Create the archive again.") from error
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        raise InputError(
            f"{path} contains {name}, whose name is too long. Rename the entry."
        ) from error


def _decode_entry_name(entry: zipfile.ZipInfo) -> PureWindowsPath:
    """Accept both path separators, and UTF-8 names without the flag, which macOS writes."""
    try:
        has_utf8_flag = entry.flag_bits & _UTF8_NAME_FLAG
        return PureWindowsPath(
            entry.filename if has_utf8_flag else entry.filename.encode("cp437").decode()
        )
    except UnicodeError:
        return PureWindowsPath(entry.filename)
