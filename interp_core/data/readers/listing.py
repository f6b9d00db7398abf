"""Recursive directory listing that separates hidden and operating-system files."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from interp_core.data.samples import ReadContext
from interp_core.errors import InputError

MAX_FILE_COUNT = 5_000_000
IGNORED_FILE_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r")


def list_files(root: Path) -> tuple[list[Path], list[Path]]:
    """Return the files below `root` in a platform-independent order, and the ignored paths.

    Raises:
        InputError: A directory is unreadable, a symbolic link forms a cycle, or there are more
            than `MAX_FILE_COUNT` files.
    """
    files: list[Path] = []
    ignored: list[Path] = []

    def scan_directory(directory: Path, ancestors: tuple[Path, ...]) -> None:
        try:
            entries = sorted(
                os.scandir(directory), key=lambda entry: unicodedata.normalize("NFC", entry.name)
            )
        except OSError as error:
            raise InputError(
                f"Cannot list {directory}: {error.strerror}. Check the path and its permissions."
            ) from error
        for entry in entries:
            path = directory / entry.name
            if entry.name.startswith((".", "~$")) or entry.name.lower() in IGNORED_FILE_NAMES:
                ignored.append(path)
            elif not entry.is_dir():
                files.append(path)
            elif (resolved := path.resolve()) in ancestors:
                raise InputError(f"{path} is a link to an ancestor directory. Remove the link.")
            else:
                scan_directory(path, (*ancestors, resolved))
        if len(files) > MAX_FILE_COUNT:
            raise InputError(f"{root} has more than {MAX_FILE_COUNT:,} files. Use a subset.")

    scan_directory(root, (root.resolve(),))
    return files, ignored


def find_excluded_files(root: Path, files: Sequence[Path], context: ReadContext) -> set[Path]:
    """Return the `files` that `--exclude` matches, and record them in `context.report`.

    A glob matches the end of the path of a file, or of one of its directories, ignoring case.
    One that starts with "./" matches the whole path below `root`.
    """
    excluded: set[Path] = set()
    for glob in context.options.exclude:
        pattern = unicodedata.normalize("NFC", glob).removeprefix(f"{root}/").rstrip("/")
        is_anchored = pattern.startswith("./")
        pattern = pattern[1:] if is_anchored else "*/" + re.sub(r"^(\*+/)+", "", pattern)
        expression = re.compile(
            f"{fnmatch.translate(pattern)}|{fnmatch.translate(f'{pattern}/*')}", re.IGNORECASE
        )
        matches = [
            file
            for file in files
            if expression.match(unicodedata.normalize("NFC", f"/{file.relative_to(root)}"))
        ]
        if not matches:
            context.report.notes.append(f"--exclude {glob!r} matches no file.")
        for file in matches:
            if file not in excluded:
                context.report.record_skipped(file, "matches --exclude")
        excluded.update(matches)
    return excluded
