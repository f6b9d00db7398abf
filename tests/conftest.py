import os
from datetime import UTC, datetime

import pytest
from hypothesis import settings as hypothesis_settings

from review.reviewer import NoReviewer
from review.verdicts import Verdict, Vote
from tasks.settings import load_settings
from tests import builders, programs

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30)
hypothesis_settings.load_profile("seeded")

# No test may reach the developer's own stack, store or cloud account.
for name in [name for name in os.environ if name.startswith(("INTERP_", "PREFECT_", "AWS_"))]:
    if not name.endswith("_BIN"):
        del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", DO_NOT_TRACK="1", ORT_DISABLE_TELEMETRY="1")
os.environ["OMP_NUM_THREADS"] = "1"  # tests run side by side


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "stack" in item.fixturenames:  # one worker, so that the stack starts once
            item.add_marker(pytest.mark.xdist_group("stack"))


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INTERP_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def settings(home):
    return load_settings()


@pytest.fixture(scope="session")
def digits():
    from interp_core.data.builtin.mnist import load_mnist_sample

    return load_mnist_sample()


@pytest.fixture(scope="session")
def idx_directory(digits, tmp_path_factory):
    """A few real digits in MNIST's format."""
    return builders.write_idx(tmp_path_factory.mktemp("idx"), digits.train[:800], digits.test[:60])


@pytest.fixture(scope="session")
def robust_model(digits):
    """A small network with enough certificates, and enough holes, to test both."""
    from interp_core.families.layerwise.rounds import create_initial_network, train_end_to_end

    config = builders.build_config(
        "layers=[{neurons: 6, stride: 2, pool: 1}, {neurons: 8, kernel: 3, stride: 2, pool: 1}]",
        "training.epochs=8",
        "robustness.method=certified",
        "robustness.explanation=0.2",
    )
    return train_end_to_end(create_initial_network(config, digits), digits, config).cpu().eval()


@pytest.fixture
def accept(monkeypatch):
    """Have a rule, given a card and its index in the batch, give the verdicts."""

    def patch_reviewer(rule):
        def build_verdict(index, card):
            choice = "accept" if rule(card, index) else "reject"
            vote = Vote(choice=choice, name=card.id, by="test", at=datetime.now(UTC))
            return Verdict(card=card, source="none", votes=(vote,))

        monkeypatch.setattr(
            NoReviewer,
            "review_batch",
            lambda _, batch: [build_verdict(*item) for item in enumerate(batch.cards)],
        )

    return patch_reviewer


@pytest.fixture(scope="session")
def prototype_model(digits):
    from interp_core.families.prototypes.train import train_prototypes

    return train_prototypes(digits, builders.build_prototype_config())[0].requires_grad_(False)


@pytest.fixture(scope="session")
def samples(digits):
    import torch

    return torch.tensor(digits.test[:200].to_inputs()), torch.tensor(digits.test[:200].labels)


@pytest.fixture(scope="session")
def browser_process():
    from playwright.sync_api import sync_playwright

    chromium = programs.require_chromium()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def browser(browser_process):
    """Closes the test's pages afterwards, since an open Label Studio page keeps using the CPU."""
    yield browser_process
    for context in browser_process.contexts:
        context.close()
