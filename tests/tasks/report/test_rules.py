"""A rule model's cards and rules, from training to every page that shows them."""

from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
import torch
from PIL import Image

from flows import control
from review.reviewer import NoReviewer
from review.verdicts import Verdict, Vote
from tasks.datasets.storage import load_run_data
from tasks.runs.model_io import load_finished_model
from tasks.runs.records import RoundRecord
from tasks.runs.run import Run
from tasks.runs.step_specs import TrainRound
from tests import builders
from tests.programs import invoke_cli, invoke_json

UNSAFE_NAME = "<b>x</b> | [red]"


def accept_with_unsafe_names(_, batch):
    now = datetime.now(UTC)
    return [
        Verdict(
            card=card,
            source="none",
            votes=[Vote(choice="accept", name=f"{UNSAFE_NAME} {card.neuron}", by="test", at=now)],
        )
        for card in batch.cards
    ]


def test_rules_reproduce_the_logits_and_appear_on_every_page(
    settings, idx_directory, monkeypatch, browser
):
    monkeypatch.setattr(NoReviewer, "review_batch", accept_with_unsafe_names)
    config = builders.build_config(
        "layers=[{neurons: 8, kernel: 7, stride: 2, anchor: 0.8}]",
        "rules.terms=5",
        "evaluation.eps=[0.02]",
    )
    status = control.train(settings, config, str(idx_directory))
    (run,) = Run.list_runs(settings)
    model = load_finished_model(run)
    data = load_run_data(run)
    rules = status.to_json_dict()["rules"]
    x = torch.from_numpy(data.test[:1].to_inputs())
    activations = model.compute_features(x)[0].flatten(1).detach()

    def compute_term(term):
        concept_index = model.concept_names.index(term["concept"])
        region_index = model.head.region_names.index(term["region"])
        return term["weight"] * activations[concept_index, region_index].item()

    sums = torch.tensor([sum(map(compute_term, rules[name])) for name in model.classes])
    torch.testing.assert_close(sums + model.head.bias, model(x)[0])

    Image.fromarray(data.test.values[0, 0]).save("digit.png")
    result = invoke_json("explain", run.id, "digit.png")
    (explanation,) = result["explanations"]
    contributions = [term["contribution"] for term in explanation["rule"]]
    assert contributions == pytest.approx(list(map(compute_term, explanation["rule"])), abs=1e-4)
    assert explanation["top_k_fraction"] == pytest.approx(
        sum(explanation["scores"]) / sum(contributions), abs=1e-3
    )

    term = status.rules[explanation["label"]][0]
    phrase = f"{term.concept} {term.region_phrase}"
    assert phrase in invoke_cli("status", run.id).stdout
    assert phrase in invoke_cli("explain", run.id, "digit.png").stdout
    page = browser.new_page(viewport={"width": 400, "height": 900})
    for path, selector in ((status.report, ".rules"), (Path(result["page"]), ".rule")):
        page.goto(path.as_uri())
        assert phrase in page.inner_text(selector)
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
    for column in page.locator(".sum").all():
        texts = column.locator(".amount").all_inner_texts()
        *addends, total = (Decimal(text.replace("−", "-").replace("absent", "0")) for text in texts)
        assert sum(addends) == total
    assert page.locator(".sum").count() == 2
    page.close()
    invoke_cli("export", run.id, "exported")
    assert r"**&lt;b\>x&lt;/b\> \| \[red\] " in Path("exported/model_card.md").read_text()

    record = run.read_record(TrainRound(layer=0, number=0).record_name, RoundRecord).body
    for card in record.cards:
        assert len(record.examples[card.id]) >= 8
        for example in record.examples[card.id]:
            left, top, right, bottom = (round(28 * edge) for edge in example.box)
            image = getattr(data, example.split).values[example.index, 0]
            assert image[top:bottom, left:right].any()
