"""Reading data as the commands do, and comparing the results."""

from pathlib import Path

from interp_core.config import DataConfig, SplitConfig
from interp_core.data.ingestion_report import IngestionReport
from interp_core.data.readers.dispatch import read_data
from interp_core.data.samples import ReadContext
from tasks.datasets.storage import compute_data_sha256


def read_dataset(source, account=None, **options):
    request = ReadContext(
        DataConfig(**options), report=IngestionReport() if account is None else account
    )
    return read_data(Path(source) if isinstance(source, str) else source, SplitConfig(), request)


def compute_digest(source, **options):
    return compute_data_sha256(read_dataset(source, **options))


def list_splits(data):
    return data.train, data.validation, data.test


def write_text_file(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return Path(name)
