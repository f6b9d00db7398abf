"""Finding the model and the inputs that a command names: runs, exports and s3:// URLs."""

from contextlib import AbstractContextManager
from pathlib import Path

from interp_core.data.ingestion_report import IngestionReport
from interp_core.errors import InputError
from interp_core.inference.predictor import Concept, Predictor, load_predictor, resolve_eps
from tasks.datasets.sources import resolve_source
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import ModelRecord
from tasks.runs.review_state import read_card_image
from tasks.runs.run import Run
from tasks.runs.step_specs import FinishModel, require_model
from tasks.settings import load_settings


def open_predictor(target: str, *, eps: float | None = None) -> Predictor:
    """Load the predictor of `target`, a run id or an export directory.

    Raises InputError if there is no such model, it is damaged, or `eps` is out of range.
    """
    if Path(target).is_dir():
        return load_predictor(target, eps=eps)
    if "/" in target or not target[:1].isdecimal():
        raise InputError(
            f"{target!r} is neither a run id nor an export directory. Check the id or the path."
        )
    run = Run.from_id(load_settings(), target)
    require_model(run)
    verdicts = run.read_record(FinishModel().record_name, ModelRecord).body.concepts
    card_by_id = {verdict.card.id: verdict.card for verdict in verdicts}
    return Predictor(
        load_finished_model(run),
        run.config,
        [
            Concept(verdict.card.id, verdict.name, verdict.card.layer, verdict.source)
            for verdict in verdicts
        ],
        lambda card_id: read_card_image(run, card_by_id[card_id]),
        resolve_eps(run.config, eps),
        target=run.data.account.target,
    )


def fetch_source(location: str, report: IngestionReport) -> AbstractContextManager[Path]:
    """Return a context in which the path or s3:// URL `location` is a local path."""
    return resolve_source(location).fetch_files(report)
