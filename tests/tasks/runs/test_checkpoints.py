import signal

import pytest

from interp_core.families.serialization import WEIGHTS_FILE_NAME
from interp_core.training import loop
from tasks.datasets.ingestion import create_run
from tasks.runs.checkpoints import STATE_FILE, StoredCheckpoints
from tasks.runs.step_specs import TrainReference, build_training_step, execute_and_commit_step
from tasks.store.record_store import AnyBody
from tests import builders

CASES = {
    "adam": builders.build_config(),
    "soap": builders.build_config("training.optimiser=soap", "augmentation.shift=2"),
    "adversarial": builders.build_config("robustness.method=adversarial"),
    "prototypes": builders.build_prototype_config(
        "prototypes.batch_norm=true", "robustness.method=none", "prototypes.most=10"
    ),
    "unconstrained": builders.build_config("augmentation.turn=5"),
}


class Terminated(BaseException):
    pass


@pytest.fixture
def terminating(monkeypatch):
    """SIGTERM arrives in every 31st step. The list holds one entry for each step taken."""
    steps, compute_clipped_gradients = [], loop.compute_clipped_gradients

    def count_step(*arguments):
        steps.append(None)
        if len(steps) % 31 == 0 and signal.getsignal(signal.SIGTERM) is not raise_terminated:
            signal.raise_signal(signal.SIGTERM)
        return compute_clipped_gradients(*arguments)

    def raise_terminated(number, frame):
        raise Terminated

    before = signal.signal(signal.SIGTERM, raise_terminated)
    yield lambda: monkeypatch.setattr(loop, "compute_clipped_gradients", count_step) or steps
    signal.signal(signal.SIGTERM, before)


def get_step_result(run, step):
    record = run.store.read_record(run.build_key(step.record_name), AnyBody)
    return record.checksums.get(WEIGHTS_FILE_NAME) or record.body.scores


@pytest.mark.parametrize("case", CASES)
def test_sigterm_saves_first_and_training_goes_on_to_the_same_bits(
    settings, idx_directory, terminating, case
):
    straight, run = (create_run(settings, CASES[case], str(idx_directory)) for _ in range(2))
    execute_and_commit_step(
        straight,
        step := TrainReference() if case == "unconstrained" else build_training_step(run, 0, 0),
    )
    steps, interruptions = terminating(), 0
    while not run.has_record(step.record_name):
        try:
            execute_and_commit_step(run, step)
        except Terminated:
            interruptions += 1
    assert get_step_result(run, step) == get_step_result(straight, step)
    assert interruptions >= 2
    assert case == "prototypes" or len(steps) == 3 * (run.data.train // 32)
    assert not run.store.objects.list_objects(run.build_key("checkpoints"))


def test_only_the_last_checkpoint_is_kept_and_a_damaged_one_is_passed_over(settings, idx_directory):
    store = create_run(settings, builders.build_config(), str(idx_directory)).store
    keeper = StoredCheckpoints(store, "kept", 1)
    for step in (9, 10):
        keeper.save_checkpoint("name", step, b"%d" % step)
    assert keeper.load_checkpoint("name") == b"10"
    (path,) = (settings.home / "store/kept").rglob(STATE_FILE)
    path.write_bytes(b"11")
    assert keeper.load_checkpoint("name") is None
