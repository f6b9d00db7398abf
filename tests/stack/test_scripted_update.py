import pandas as pd

from flows import control
from flows.scripted_review import Decision, review_run
from interp_core.config_file import load_config
from tasks.operations.open_cards import list_open_cards, submit_verdict
from tasks.runs.run import Run
from tests import tables
from tests.programs import invoke_json, wait_until

OVERRIDES = [
    "name=scripted",
    "review.reviewer=api",
    "compare=false",
    "evaluation.eps=[0.05]",
    "evaluation.budget={steps: 1, auto_pgd_steps: 1, queries: 1}",
]


def test_watcher_resumes_a_deployed_update_after_scripted_verdicts(settings, server):
    old_table = tables.build_table()
    local_settings = settings.model_copy(update={"prefect_url": ""})
    source = str(tables.write_table("old.csv", old_table))
    status = control.train(local_settings, load_config("table", OVERRIDES), source, wait=False)
    parent = Run.from_id(local_settings, status.run_id)
    review_run(parent, lambda _: Decision("accept"), by="test")
    additions = tables.build_table(seed=1).query("size > 1").assign(y="top")
    invoke_json(
        "data",
        "add",
        "--name=scripted",
        tables.write_table("new.csv", pd.concat([old_table, additions])),
    )

    with server.open_sdk_client() as client:
        deployment = client.read_deployment_by_name("update/finished-run")
        parameters = {"parent": "latest:scripted", "data": "scripted"}
        flow_run = client.create_flow_run_from_deployment(deployment.id, parameters=parameters)
    child = wait_until(
        lambda: next(
            (run for run in Run.list_runs(settings) if run.record.parent == parent.id), None
        )
    )
    wait_until(lambda: control.get_run_status(child).state == "waiting_for_review", 300)
    wait_until(lambda: server.get_sdk_state(flow_run.id).name == "Suspended")
    for card in list_open_cards(child):
        submit_verdict(child, card.card_id, "accept", by="test")
    wait_until(lambda: server.get_sdk_state(flow_run.id).is_final(), 300)
    status = control.get_run_status(child)
    assert (status.state, status.review.reviewer) == ("completed", "api")
    assert [score.name for score in status.per_class] == ["high", "low", "top"]
