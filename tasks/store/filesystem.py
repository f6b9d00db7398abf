"""The filesystem implementation of `ObjectStore`."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from tasks.store.object_info import ObjectInfo


class FilesystemObjectStore:
    """Stores one file per object below `root`. The filesystem must support hard links."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def get_object(self, key: str) -> bytes | None:
        try:
            # Building a `Path` costs as much as the read, and a listing reads 100,000 objects.
            with open(f"{self._root}/{key}", "rb", buffering=0) as file:  # noqa: PTH123
                return file.read()
        except FileNotFoundError:
            return None

    def get_local_path(self, key: str) -> Path:
        return self._root / key

    def fetch_file(self, key: str, download_path: Path) -> Path | None:
        return path if (path := self._root / key).is_file() else None

    def create_object(self, key: str, content: bytes | Path) -> bool:
        path = self._root / key
        temporary_file = None
        while temporary_file is None:
            # A concurrent `delete_objects` can remove the directory while it is still empty.
            with suppress(FileNotFoundError):
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_file = tempfile.NamedTemporaryFile(dir=path.parent, prefix=".")  # noqa: SIM115
        with temporary_file:
            if isinstance(content, Path):
                shutil.copyfile(content, temporary_file.name)
            else:
                temporary_file.write(content)
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
            try:
                # Unlike a rename, a hard link fails if the destination exists.
                os.link(temporary_file.name, path)
            except FileExistsError:
                return False
        return True

    def list_children(self, prefix: str) -> list[str]:
        try:
            names = os.listdir(f"{self._root}/{prefix}")  # noqa: PTH208
        except FileNotFoundError, NotADirectoryError:
            return []
        return sorted(name for name in names if not name.startswith("."))

    def list_objects(self, prefix: str) -> list[ObjectInfo]:
        object_infos = []
        for directory, _, file_names in os.walk(self._root / prefix):
            for file_name in file_names:
                path = Path(directory, file_name)
                with suppress(FileNotFoundError):
                    file_stat = path.stat()
                    key = path.relative_to(self._root).as_posix()
                    modified_at = datetime.fromtimestamp(file_stat.st_mtime, UTC)
                    object_infos.append(ObjectInfo(key, file_stat.st_size, modified_at))
        return sorted(object_infos)

    def delete_objects(self, object_keys: Iterable[str]) -> None:
        for key in object_keys:
            (self._root / key).unlink(missing_ok=True)
            with suppress(OSError):  # raised at the first non-empty ancestor directory
                for parent in Path(key).parents[:-1]:
                    (self._root / parent).rmdir()
