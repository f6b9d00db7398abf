"""The training steps, which each model family implements in its own module."""

from importlib import import_module
from pkgutil import resolve_name

import torch

from interp_core.calibration.fitting import fit_calibration
from interp_core.families.base import get_family
from interp_core.families.serialization import deserialise_model, serialise_model
from interp_core.inference.rules import summarise_rules
from interp_core.runtime.device import get_default_device
from tasks.datasets.storage import load_run_data
from tasks.runs.review_state import load_review_state
from tasks.runs.run import Run
from tasks.runs.step_specs import (
    FinishModel,
    Step,
    StepOutput,
    StoreConcepts,
    TrainReference,
    TrainRound,
)
from tasks.steps.build_cards import select_card_samples
from tasks.steps.check_update import build_recheck_round
from tasks.steps.extract_features import use_stored_features
from tasks.steps.measure_reliance import measure_forbidden_concepts


def train_round(run: Run, step: TrainRound) -> StepOutput:
    """Train one round, and return its record with the network's files and the card images."""
    if load_review_state(run, step.layer, before_round=step.number).pending_rechecks:
        return build_recheck_round(run, step)
    return _dispatch_step("train_round", run, step)


def finish_model(run: Run, step: FinishModel) -> StepOutput:
    """Build and calibrate the final model from the accepted concepts, or train a baseline."""
    with use_stored_features(run, run.data, ("train", "validation")):
        record, files = _dispatch_step("finish_model", run, step)
        if step.model != "ours":
            return record, files
        model = deserialise_model(files).to(get_default_device())
        data = load_run_data(run)
        model.calibration = fit_calibration(model, data, run.config.training)
        x = torch.from_numpy(select_card_samples(data).to_inputs()).to(get_default_device())
        rules = summarise_rules(model, x, run.config.evaluation.k)
    forbidden = measure_forbidden_concepts(run, model)
    record = record.model_copy(update={"rules": rules, "forbidden": forbidden})
    return record, {**files, **serialise_model(model)}


def train_reference(run: Run, step: TrainReference) -> StepOutput:
    """Score the model that the run is compared with."""
    return _dispatch_step("train_reference", run, step)


def store_concepts(run: Run, step: StoreConcepts) -> StepOutput:
    """Commit the model's new concepts to the pool."""
    return _dispatch_step("store_concepts", run, step)


def _dispatch_step(name: str, run: Run, step: Step) -> StepOutput:
    """Call the family's function `name`, or else the shared one in the module of that name."""
    steps = import_module(get_family(run.config.family).steps_module)
    function = getattr(steps, name, None) or resolve_name(f"{__package__}.{name}:{name}")
    output: StepOutput = function(run, step)
    return output
