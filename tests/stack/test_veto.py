"""A veto in Label Studio, through to a repaired model. The run executes in this process."""

from flows import control
from review.verdicts import FORBIDDEN
from tasks.operations.open_cards import list_open_cards
from tests import marked_digits
from tests.programs import invoke_json
from tests.stack.annotation_helpers import (
    build_annotation_result,
    list_open_tasks,
    start_local_run,
    submit_answer,
)

COMMENT = {"from_name": "comment", "to_name": "card", "type": "textarea"}


def test_veto_leads_to_a_signed_off_model_that_ignores_the_mark(
    local_settings, label_studio, digits
):
    path = marked_digits.write_marked_digits(digits)
    run = start_local_run(local_settings, path, *marked_digits.OVERRIDES)
    veto = [*build_annotation_result(FORBIDDEN), COMMENT | {"value": {"text": ["corner mark"]}}]
    status = control.get_run_status(run)
    while status.state == "waiting_for_review":
        examples = {card.card_id: card.examples for card in list_open_cards(run)}
        for task in list_open_tasks(label_studio, status.review.project_id):
            if marked_digits.shows_mark(examples[task.meta["card"].split()[0]]):
                label_studio.annotations.create(id=task.id, result=veto)
            else:
                submit_answer(label_studio, task, "accept", f"stroke {task.id}")
        status = control.resume_run(run, wait=False)

    (concept,) = invoke_json("status", run.id)["forbidden"]
    assert (concept["name"], concept["removed"]) == ("corner mark", True)
    assert concept["reliance_before"] > 0.3
    assert marked_digits.measure_true_reliance(run) <= 0.05
    assert invoke_json("verify", run.id)["signed_off"]
