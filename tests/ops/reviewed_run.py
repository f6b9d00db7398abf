"""A run on the stack, with a reviewer thread that answers by a fixed rule."""

import threading
import time
from contextlib import suppress

from flows import control
from flows.orchestration.client import PrefectApiClient
from interp_core.errors import ServiceError
from review.label_studio.project import Project, connect_to_label_studio
from review.label_studio.project_key import ProjectKey
from tasks.runs.records import ModelRecord
from tasks.runs.review_state import load_review_states
from tasks.runs.reviews import get_label_studio_credentials
from tasks.runs.run import Run
from tests import builders
from tests.programs import wait_until
from tests.stack import annotation_helpers

OVERRIDES = (
    "review.reviewer=label-studio",
    "pool.name=none",
    "layers.0.effort=12",
    "layers.1.neurons=2",
    "training.optimiser=soap",
    "augmentation.shift=1",
    "evaluation.budget.queries=2500",
    "evaluation.eps=[0.1]",
)
FIRST_ROUND_RECORD = "layer-1/round-1/training"


class ReviewedRun:
    def __init__(self, settings, data):
        self.settings = settings
        self.server = PrefectApiClient(settings)
        status = control.train(settings, builders.build_config(*OVERRIDES), str(data), wait=False)
        self.run = Run.from_id(settings, status.run_id)
        self.submitted_choices = {}
        self._seen_tasks = set()
        self.review_enabled = threading.Event()
        self._stop_reviewing = threading.Event()
        self._reviewer = threading.Thread(target=self._run_reviewer, daemon=True)
        self._reviewer.start()

    def wait_for_stage(self, stage):
        """The reviewer is enabled only for the stages after `review`."""
        if stage == "evaluation":
            self.review_enabled.set()
        is_reached = {
            "training": lambda: self.run.store.objects.list_objects(
                self.run.build_key("checkpoints")
            ),
            "import": self._find_project,
            "review": lambda: self.get_state_name() == "Suspended",
            "evaluation": lambda: any(
                "Certify" in child.name for child in self.list_children("RUNNING")
            ),
        }[stage]
        deadline = time.monotonic() + 300
        while not is_reached():
            assert time.monotonic() < deadline, (
                f"Timed out before {stage}: {control.get_run_status(self.run).message}"
            )
            time.sleep(
                0.01 if stage == "import" and self.run.has_record(FIRST_ROUND_RECORD) else 0.1
            )

    def get_state_name(self):
        return self.server.get_flow_run_state(self.run.find_last_event().flow_run_id).name

    def list_children(self, *states):
        filters = {"state": {"type": {"any_": states}}} if states else {}
        return self.server.list_flow_runs(tags={"all_": [self.run.id]}, **filters)

    def wait_until_finished(self):
        self.review_enabled.set()
        wait_until(lambda: control.get_run_status(self.run).state not in control.ACTIVE_STATES, 400)
        return control.get_run_status(self.run)

    def verify_and_get_result(self):
        """Assert that no verdict was lost and no card came twice; return checksum and metrics."""
        status = self.wait_until_finished()
        self._stop_reviewing.set()
        self._reviewer.join()
        assert status.state == "completed", status.message
        self._poll_tasks(should_answer=False)
        verdicts = [verdict for layer in load_review_states(self.run) for verdict in layer.verdicts]
        assert {
            v.card.id: [vote.choice for vote in v.votes] for v in verdicts
        } == self.submitted_choices
        assert sorted(card for card, _ in self._seen_tasks) == sorted(self.submitted_choices)
        model = self.run.read_record("models/ours", ModelRecord)
        return model.checksums["model.safetensors"], status.robustness

    def _find_project(self):
        with connect_to_label_studio(*get_label_studio_credentials(self.settings)) as client:
            return Project.find_by_key(client, ProjectKey("Review", self.run.id))

    def _run_reviewer(self):
        while not self._stop_reviewing.wait(0.5):
            with suppress(ServiceError):
                if self.review_enabled.is_set():
                    self._poll_tasks(should_answer=True)

    def _poll_tasks(self, *, should_answer):
        if (project := self._find_project()) is None:
            return
        with connect_to_label_studio(*get_label_studio_credentials(self.settings)) as client:
            for task in client.tasks.list(project=project.id):
                card = task.meta["card"].split()[0]
                self._seen_tasks.add((card, task.id))
                if should_answer and not task.annotations:
                    choice = "reject" if card == "layer-1-round-1-neuron-2" else "accept"
                    self.submitted_choices[card] = [choice]
                    annotation_helpers.submit_answer(client, task, choice, card)
