from pathlib import Path

import pytest
from PIL import Image

from flows import control
from flows.scripted_review import Decision, review_run
from interp_core.config_file import load_config
from interp_core.errors import InputError
from review.verdicts import FORBIDDEN
from tasks.datasets.ingestion import create_run
from tasks.operations.open_cards import list_open_cards, submit_verdict
from tasks.runs.concept_pool import load_pinned_concepts, pin_pool
from tasks.runs.review_state import load_review_state
from tasks.runs.run import Run
from tests import builders, tables
from tests.image_sets import write_digit_directory
from tests.programs import invoke_cli, invoke_json, run_interp

SMALL_BUDGET = "evaluation.budget={steps: 1, auto_pgd_steps: 1, queries: 1}"


def start_table_run(settings, *overrides):
    config = load_config("table", ["review.reviewer=api", SMALL_BUDGET, *overrides])
    status = control.train(settings, config, str(tables.write_table("t.csv")), wait=False)
    return Run.from_id(settings, status.run_id)


def test_scripted_verdicts_complete_a_run_and_are_shown_as_scripted(settings, digits):
    write_digit_directory("digits", digits.train[:300])
    options = ["--data=digits", "--reviewer=api", "--no-wait", f"--set={SMALL_BUDGET}"]
    status = invoke_json("train", builders.TINY, *options)
    run_id = status["run_id"]
    while status["state"] == "waiting_for_review":
        cards = invoke_json("cards", run_id)["cards"]
        for index, card in enumerate(cards, 1):
            assert Image.open(card["image"]).format == "PNG"
            assert card["examples"]
            for example in card["examples"]:
                left, top, right, bottom = example["box"]
                assert Path("digits", example["input"]).is_file()
                assert 0 <= left < right <= 1
                assert 0 <= top < bottom <= 1
            vote = [card["card_id"], "accept", f"--name=stroke {index}", "--by=ada@example.org"]
            assert invoke_json("verdict", run_id, *vote)["open_cards"] == len(cards) - index
        status = invoke_json("resume", run_id, "--no-wait")
    assert (status["state"], status["review"]["reviewer"]) == ("completed", "api")
    assert invoke_json("cards", run_id)["cards"] == []
    assert "by script" in invoke_cli("status", run_id).stdout
    report = Path(status["report"]).read_text()
    assert "Scripted review" in report
    assert "Accepted by script, as ada@example.org" in report
    assert "Accepted by ada" not in report
    invoke_json("export", run_id, "exported")
    assert "Scripted review" in next(Path("exported").glob("*.md")).read_text()
    image = next(Path("digits").rglob("*.png"))
    for target in (run_id, "exported"):
        result = invoke_json("verify", target)
        assert (result["verified"], result["signed_off"], result["reviewer"]) == (
            True,
            False,
            "api",
        )
        assert "by script" in invoke_cli("explain", target, image).stdout
    concepts = invoke_json("concepts")["concepts"]
    assert {concept["verdict"]["source"] for concept in concepts} == {"api"}
    for reviewer, expected_count in (("label-studio", 0), ("api", len(concepts))):
        config = builders.build_config(f"review.reviewer={reviewer}")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tasks.datasets.ingestion.check_reviewer", lambda *_: None)
            pin_pool(run := create_run(settings, config, "digits"))
        assert len(load_pinned_concepts(run)) == expected_count


def test_each_voter_counts_once_with_their_latest_vote(settings):
    run = start_table_run(settings, "review.votes=2")
    card_id = next(card.card_id for card in list_open_cards(run) if card.columns == ("size",))
    submit_verdict(run, card_id, "reject", by="Ada")
    status = review_run(run, lambda _: Decision("accept"), by="ada")
    assert status.state == "waiting_for_review"
    submit_verdict(run, card_id, "accept", by="ADA")
    assert card_id in [card.card_id for card in list_open_cards(run)]
    assert review_run(run, lambda _: Decision("accept"), by="bo").state == "completed"
    verdict = next(v for v in load_review_state(run, 0).concepts if v.card.id == card_id)
    assert [(vote.by, vote.name) for vote in verdict.votes] == [("ADA", "size"), ("bo", "size")]


def test_another_process_resumes_a_run_whose_creator_is_alive(settings):
    run = start_table_run(settings)
    for card in list_open_cards(run):
        submit_verdict(run, card.card_id, "rise" if "rise" in card.choices else "forbid", by="ada")
    assert run_interp("resume", run.id, "--no-wait")["state"] == "waiting_for_review"
    choices = {verdict.votes[0].choice for verdict in load_review_state(run, 0).verdicts}
    assert "should only rise" in choices <= {"should only rise", FORBIDDEN}
    assert [card.card_id for card in list_open_cards(run)] == ["round-2-curve-1"]


def test_invalid_votes_are_refused(settings):
    run = start_table_run(settings)
    card_id = list_open_cards(run)[0].card_id
    for arguments, expected_message in (
        (["round-9-curve-1", "accept", "--by=ada"], "no open card"),
        ([card_id, "maybe", "--by=ada"], "accept, reject, unsure, forbid"),
        ([card_id, "accept", "--by= "], "--by"),
        ([card_id, "accept", "--by=ada", f"--name={'x' * 201}"], "201 characters"),
    ):
        assert expected_message in invoke_json("verdict", run.id, *arguments, exits=2)["error"]
    control.cancel_run(run)
    assert list_open_cards(run) == []
    other = create_run(settings, load_config("table", ["review.reviewer=simulated"]), "t.csv")
    with pytest.raises(InputError, match="--reviewer api"):
        submit_verdict(other, card_id, "accept", by="ada")


def test_prototype_cards_list_their_nearest_samples(settings, digits):
    write_digit_directory("digits", digits.train[:200])
    config = builders.build_prototype_config(
        "review.reviewer=api", "training.epochs=1", "prototypes.most=10"
    )
    run = Run.from_id(settings, control.train(settings, config, "digits", wait=False).run_id)
    cards = list_open_cards(run)
    assert len(cards) >= 10
    for card in cards:
        assert {example.box for example in card.examples} == {(0, 0, 1, 1)}
        assert all(Path("digits", example.input).is_file() for example in card.examples)
    with pytest.raises(InputError, match="Pass --name"):
        submit_verdict(run, cards[0].card_id, "accept", by="ada")
