"""The step that scores an image classifier's two controls."""

from interp_core.evaluation.scores import compute_scores
from interp_core.families.controls import predict_by_controls
from interp_core.runtime.device import get_default_device
from tasks.datasets.storage import load_run_data
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import ScoresRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import FitControls, StepOutput


def fit_controls(run: Run, step: FitControls) -> StepOutput:
    """Return the test scores of logistic regression, and of a head over random concepts."""
    data = load_run_data(run)
    model = load_finished_model(run, "ours").to(get_default_device()).requires_grad_(False)
    predictions = predict_by_controls(model, data, run.config)
    linear_scores, random_scores = (
        compute_scores(data.test.labels, predicted.numpy(force=True), data.classes)
        for predicted in (predictions.logistic_regression, predictions.random_concepts)
    )
    return ScoresRecord(scores=linear_scores, random_directions=random_scores), {}
