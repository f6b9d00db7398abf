import pytest

from interp_core.config_file import PRESETS, load_config
from interp_core.errors import InputError

CONFIG_YAML = "preset: mnist\nname: naïve\ntraining:\n  learning_rate: 1e-3\n"


@pytest.mark.parametrize("preset", PRESETS)
def test_only_replication_cifar_and_backbone_presets_lack_robust_training(preset):
    is_non_robust = preset.endswith("-paper") or preset in ("cifar10-prototypes", "images-backbone")
    is_exact = preset == "table"  # its certificates need no robust training
    assert (load_config(preset).robustness.method == "none") == (is_non_robust or is_exact)


@pytest.mark.parametrize(
    "presets", [("mnist-adversarial", "mnist-paper"), ("cmnist", "cmnist-paper")]
)
def test_robust_presets_have_the_architectures_of_pan_and_zhang(presets):
    actual, expected = (
        [layer.to_shape(layer.neurons) for layer in load_config(preset).layers]
        for preset in presets
    )
    assert actual == expected


def test_the_wide_preset_has_at_most_96_neurons():
    assert sum(layer.neurons for layer in load_config("mnist-wide").layers) <= 96


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_file_extends_a_preset_in_any_encoding_and_newline_style(tmp_path, encoding, newline):
    (tmp_path / "custom.yaml").write_text(CONFIG_YAML, encoding=encoding, newline=newline)
    config, base = load_config("custom.yaml"), load_config("mnist")
    assert (config.name, config.layers) == ("naïve", base.layers)
    assert config.training == base.training.model_copy(update={"learning_rate": 0.001})


def test_overrides_index_lists_and_eps_is_added_to_the_evaluation():
    config = load_config("mnist", ["layers.1.spare=7", "name=007"], eps=0.15)
    assert (config.layers[1].spare, config.name, config.robustness.eps) == (7, "007", 0.15)
    assert config.evaluation.eps == (0.1, 0.15, 0.2, 0.3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epoch=3", "Did you mean 'epochs'"),
        ("training.epochs", "not KEY=VALUE"),
        ("training.epochs=-1", "training.epochs: .*greater than 0"),
        ("robustness.eps=.nan", "robustness.eps"),
        ("layers.2.neurons=1", "indices are 0 to 1"),
        ("review.reviewer=me", "'label-studio', 'api', 'simulated' or 'none'"),
    ],
)
def test_invalid_override_error_states_the_cause(override, message):
    with pytest.raises(InputError, match=message):
        load_config("mnist", [override])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a YAML mapping"),
        (b"preset: mnist\nseed: 1\nseed: 2", "duplicate key 'seed'"),
        (b"preset: mnist\nepochs: 3", "belongs in another section"),
        (b"preset: mnist\nname: na\xefve", "not UTF-8"),
        (b"a: &a [1]\nb: *a", "aliases"),
        (b"[" * 9000, "nesting"),
        (b"#" * 70_000, "larger than"),
        (b"seed: !!python/object/apply:os.getpid []", "not valid YAML"),
    ],
    ids=range(8),
)
def test_invalid_file_error_states_the_cause(tmp_path, content, message):
    (tmp_path / "invalid.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_config("invalid.yaml")
