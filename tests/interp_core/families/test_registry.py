from pathlib import Path

import numpy as np
import pytest

from interp_core import load_model
from interp_core.config_file import load_config
from interp_core.errors import InputError
from interp_core.registry import FAMILIES
from tasks.datasets.ingestion import create_run
from tests.interp_core.families.toy_family import CentroidNetwork
from tests.programs import invoke_json

TOY_CONFIG = """
family: centroids
compare: true
evaluation: {eps: [0.01], budget: {steps: 2, auto_pgd_steps: 2, queries: 2}}
"""


def test_one_registry_entry_gives_a_family_every_command(monkeypatch, idx_directory, digits):
    monkeypatch.setitem(FAMILIES, "centroids", f"{CentroidNetwork.__module__}:CentroidFamily")
    Path("toy.yaml").write_text(TOY_CONFIG)
    np.savez("inputs.npz", x=digits.test.values[:5, 0])

    status = invoke_json("train", "toy.yaml", "--data", idx_directory)
    assert (status["state"], status["review"]["accepted"]) == ("completed", 10)
    (robustness,) = status["robustness"]
    assert 0.5 < robustness["certified"] <= robustness["attacked"] <= status["accuracy"]
    assert "centroid" in Path(status["report"]).read_text()

    invoke_json("export", status["run_id"], "exported")
    assert isinstance(load_model("exported"), CentroidNetwork)
    for target in (status["run_id"], "exported"):
        assert invoke_json("verify", target)["verified"]
        assert len(invoke_json("predict", target, "inputs.npz")["predictions"]) == 5
        assert len(invoke_json("explain", target, "inputs.npz")["explanations"]) == 5


def test_unknown_family_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"one of .*layerwise, .*prototypes"):
        load_config("mnist", ["family=centroids"])


def test_yaml_without_dataset_treats_only_mnist_as_mnist(settings, idx_directory):
    Path("mine.yaml").write_text("layers: [{neurons: 2}]\nreview: {reviewer: none}")
    own, builtin = (
        create_run(settings, load_config("mine.yaml"), source).config
        for source in (str(idx_directory), "mnist-sample")
    )
    assert (own.dataset, builtin.dataset) == ("own", "mnist")
    assert set(dict(own.resolve_conditioning()).values()) == {True}
    assert set(dict(builtin.resolve_conditioning()).values()) == {False}
    explicit = load_config("mnist-paper", ["conditioning.data_biases=true"]).resolve_conditioning()
    assert (explicit.data_biases, explicit.standardise) == (True, False)
