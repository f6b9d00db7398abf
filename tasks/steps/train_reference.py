"""The step that trains the unconstrained reference network."""

from interp_core.evaluation.scores import compute_scores
from interp_core.evaluation.tasks import get_task
from interp_core.families.reference_model import compute_reference_outputs
from tasks.datasets.storage import load_run_data
from tasks.runs.records import ScoresRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import StepOutput, TrainReference


def train_reference(run: Run, step: TrainReference) -> StepOutput:
    """Train the reference network and return its test scores. The weights are discarded."""
    data = load_run_data(run)
    outputs = compute_reference_outputs(data, run.config)
    predicted = get_task(data).decode_outputs(outputs)
    return ScoresRecord(scores=compute_scores(data.test.labels, predicted, data.classes)), {}
