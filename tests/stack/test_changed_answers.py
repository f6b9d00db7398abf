"""An answer that is changed after its round has closed. The runs execute in this process."""

from itertools import zip_longest
from pathlib import Path

from flows import control
from flows.orchestration.watcher import Watcher
from review.verdicts import FORBIDDEN
from tasks.report.audit_trail import load_trail_entries
from tasks.runs.concept_pool import get_run_pool
from tasks.runs.review_state import load_accepted_concepts
from tasks.runs.reviews import find_pending_round
from tasks.runs.run import Run
from tests.programs import invoke_json
from tests.stack.annotation_helpers import (
    build_annotation_result,
    list_open_tasks,
    start_local_run,
    submit_answer,
)

ONE_LAYER = "layers=[{neurons: 3, stride: 2, pool: 1, coherence: 0.8}]"


class Review:
    """Answers a run's cards through the API."""

    def __init__(self, run, client):
        self.run = run
        self.client = client
        self.annotation_ids = {}

    def accept_round(self, *names):
        """Accept all open cards, the first ones under `names`, and resume the run."""
        project_id = control.get_run_status(self.run).review.project_id
        for task, name in zip_longest(list_open_tasks(self.client, project_id), names):
            name = name or f"task {task.id}"
            self.annotation_ids[name] = submit_answer(self.client, task, "accept", name).id
        return control.resume_run(self.run, wait=False)

    def accept_all_rounds(self, *names):
        status = self.accept_round(*names)
        while status.state == "waiting_for_review":
            status = self.accept_round()
        return status

    def change_answer(self, old_name, choice, name=None):
        result = build_annotation_result(choice, name)
        self.client.annotations.update(id=self.annotation_ids[old_name], result=result)

    def list_outcomes(self):
        return [(entry.verdict.name, entry.outcome) for entry in load_trail_entries(self.run)]


def test_objection_before_the_model_is_finished_removes_the_concept(
    local_settings, label_studio, idx_directory
):
    run = start_local_run(local_settings, idx_directory)
    review = Review(run, label_studio)
    project_id = review.accept_round("ruler", "strok").review.project_id
    assert find_pending_round(run) == "layer-2/round-1"
    submit_answer(label_studio, list_open_tasks(label_studio, project_id)[0], "accept", "on ruler")
    review.change_answer("ruler", FORBIDDEN)
    review.change_answer("strok", "accept", "stroke")
    control.resume_run(run, wait=False)
    assert find_pending_round(run) == "layer-1/round-2"
    assert all("layer-1" in task.meta["card"] for task in list_open_tasks(label_studio, project_id))
    status = review.accept_all_rounds("edge")

    assert (status.state, status.review.sign_off_withdrawn) == ("completed", False)
    names = {concept.name for concept in load_accepted_concepts(run)}
    assert names >= {"stroke", "edge"}
    assert not names & {"ruler", "strok", "on ruler", ""}
    assert ("on ruler", "accepted; layer retrained") in review.list_outcomes()
    assert review.list_outcomes()[:2] == [
        ("ruler", "answer changed later"),
        ("strok", "answer changed later"),
    ]
    assert ("", "revoked") in review.list_outcomes()
    assert invoke_json("verify", review.run.id)["signed_off"]
    invoke_json("export", review.run.id, "out")
    assert invoke_json("verify", "out")["signed_off"]


def test_objection_after_the_model_is_finished_withdraws_the_sign_off(
    local_settings, label_studio, idx_directory
):
    run = start_local_run(local_settings, idx_directory, ONE_LAYER, "pool.name=objections")
    review = Review(run, label_studio)
    report_path = review.accept_all_rounds("<b>ruler</b>", "stroke").report
    assert "Reviewed by people" in report_path.read_text()
    review.change_answer("stroke", "accept", "STROKE")
    assert invoke_json("verify", run.id)["signed_off"]

    review.change_answer("<b>ruler</b>", FORBIDDEN)
    watcher = Watcher(local_settings, client=None)
    watcher.check_next_sign_off()
    for _ in list(watcher._unchecked_run_ids):
        watcher.check_next_sign_off()
    (listed,) = invoke_json("runs")["runs"]
    assert listed["review"]["sign_off_withdrawn"]
    status = invoke_json("status", run.id)
    assert status["message"].startswith("The sign-off is withdrawn.")
    assert [answer["choice"] for answer in status["review"]["changed_answers"]] == [FORBIDDEN]
    report = report_path.read_text()
    assert "Sign-off withdrawn" in report
    assert "Reviewed by people" not in report
    assert "May it be used? No. Its sign-off is withdrawn." in report
    assert invoke_json("check", run.id, exits=1)["checks"][0]["passed"] is False
    assert "<b>ruler" not in report
    verification = invoke_json("verify", run.id)
    assert (verification["verified"], verification["signed_off"]) == (True, False)
    assert "withdrawn" in invoke_json("export", run.id, "out", exits=2)["error"]
    assert not Path("out").exists()
    assert [concept.retired for concept in get_run_pool(run).list_concepts()][:2] == [True, False]

    child = invoke_json("train", "--from", run.id, "--revoke", "stroke", "--no-wait")
    assert child["review"]["accepted"] == status["review"]["accepted"] - 2
    control.cancel_run(Run.from_id(local_settings, child["run_id"]))

    review.change_answer("<b>ruler</b>", "accept", "<b>ruler</b>")
    assert invoke_json("verify", run.id)["signed_off"]
    review.change_answer("stroke", "accept", "hook")
    assert not invoke_json("verify", run.id)["signed_off"]
