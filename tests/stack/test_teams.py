"""Several reviewers, notifications, closing a round, and the blind audit."""

from pathlib import Path

from playwright.sync_api import expect

from flows import control
from tasks.runs.records import PairsRecord
from tasks.runs.review_state import load_review_state
from tasks.runs.run import Run
from tests.builders import TINY
from tests.programs import invoke_json, wait_until
from tests.stack import annotation_helpers
from tests.stack.annotation_helpers import list_artifacts

NAME_WITH_MARKUP = "=<b>Crème</b>/$card"
ONE_LAYER = "--set=layers=[{neurons: 3, stride: 2, pool: 1, coherence: 0.8}]"


def test_two_reviewers_notifications_early_close_and_audit(
    stack, settings, server, browser, label_studio, idx_directory, notifications
):
    notify_options = "notify: custom-webhook/inbox, remind_hours: 0.002"
    review = f"review={{reviewer: label-studio, votes: 2, rounds: 1, {notify_options}}}"
    options = ["--data", idx_directory, "--pool", "team", ONE_LAYER, f"--set={review}", "--no-wait"]
    run = Run.from_id(settings, invoke_json("train", TINY, *options)["run_id"])
    url = wait_until(lambda: control.get_run_status(run).review.url)
    for email, names in (
        ("one", [NAME_WITH_MARKUP, "blob", "edge"]),
        ("two", [NAME_WITH_MARKUP.upper(), None]),
    ):
        page = annotation_helpers.sign_up_reviewer(
            browser, stack["invitation_url"], f"{email}@example.org"
        )
        page.goto(url)
        for name in names:
            annotation_helpers.answer_card_on_page(page, name)
    wait_until(lambda: len(notifications) > 1)
    assert [message["subject"] for message in notifications[:2]] == [
        "Cards to review",
        "Cards still wait for review",
    ]
    assert url in notifications[0]["body"]
    assert control.get_run_status(run).state == "waiting_for_review"

    invoke_json("close", run.id)
    wait_until(lambda: control.get_run_status(run).state == "completed")
    verdicts = load_review_state(run, 0).verdicts
    assert [(len(verdict.votes), verdict.name) for verdict in verdicts] == [
        (2, NAME_WITH_MARKUP),
        (2, ""),
        (1, ""),
    ]
    concepts = invoke_json("concepts", "--pool", "team")["concepts"]
    assert [concept["name"] for concept in concepts] == [NAME_WITH_MARKUP]

    audit_command = ["audit", run.id, "--budget", "8"]  # less than the default of --pairs
    pending = invoke_json(*audit_command, "--no-wait")
    pairs = run.store.read_record(run.build_key("audits/20-8-0/pairs"), PairsRecord).body.pairs
    page.goto(pending["url"])
    assert page.get_by_text("Which shows").inner_text() == f"Which shows “{NAME_WITH_MARKUP}”?"
    expect(page.get_by_text("If you cannot tell, guess")).to_be_in_viewport(ratio=1)
    canvas = page.locator("canvas").first  # Label Studio sizes it once the image has loaded.
    wait_until(lambda: canvas.bounding_box()["width"] > 100)
    image = canvas.bounding_box()
    for side, expected_half in (("left", 0), ("right", 1)):
        button = page.get_by_role("radio", name=side).bounding_box()
        assert (button["x"] - image["x"]) // (image["width"] / 2) == expected_half
        assert 0 < button["y"] - image["y"] - image["height"] < 60
    page.get_by_role("radio", name=pairs[0].side).click()
    with page.expect_response("**/annotations*"):
        page.get_by_role("button", name="Submit current annotation").click()
    for task, pair in zip(
        annotation_helpers.list_open_tasks(label_studio, pending["project_id"]),
        pairs[1:],
        strict=True,
    ):
        assert set(task.data) == {"pair", "question", "where", "note"}
        entry = {"from_name": "side", "to_name": "pair", "type": "choices"}
        label_studio.annotations.create(
            id=task.id, result=[entry | {"value": {"choices": [pair.side]}}]
        )
    findings = invoke_json(*audit_command)
    assert (findings["model"]["hits"], findings["concepts"][0]["finding"]) == (8, "confirmed")

    report = browser.new_page()
    report.goto(Path(findings["report"]).as_uri())
    assert NAME_WITH_MARKUP in report.inner_text(".audit")
    assert "50% of the pairs of reviewers agreed" in report.inner_text("body")
    assert "Not independent: two@example.org had" in report.inner_text(".overview")
    (artifact,) = wait_until(lambda: list_artifacts(server, f"findings-{run.id}"))
    assert "| All pairs | 8 of 8 | 68% to 100% | confirmed |" in artifact["data"]
    assert "<b>" not in artifact["data"]
