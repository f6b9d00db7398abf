"""Writing exports, and verifying them after damage and after deliberate edits."""

import errno
import hashlib
import json
import shutil
import stat
from pathlib import Path

import onnx
import pytest
import safetensors.torch

from interp_core.concepts.sign_off import derive_reviewer
from tasks.datasets.storage import load_run_data
from tasks.operations.signing import ensure_signing_key
from tasks.runs.run import Run
from tests.fixtures.archive import unpack_format_1
from tests.programs import invoke_cli, invoke_json


@pytest.fixture(scope="module")
def template_home(tmp_path_factory):
    """The format-1 store and exports, and new exports of its run `table`."""
    directory = tmp_path_factory.mktemp("exports")
    unpack_format_1(directory)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("INTERP_HOME", str(directory))
        monkeypatch.chdir(directory)
        invoke_json("export", get_run_id("table"), "plain")
        invoke_json("export", get_run_id("table"), "full", "--with-samples")
    return directory


@pytest.fixture(autouse=True)
def _copy_template_home(template_home, home, monkeypatch):
    shutil.copytree(template_home, home)
    monkeypatch.chdir(home)


def get_run_id(name):
    return json.loads(Path("expected.json").read_text())["runs"][name]["status"]["run_id"]


def edit_json(path, edit_fn):
    fields = json.loads(Path(path).read_text())
    edit_fn(fields)
    Path(path).write_text(json.dumps(fields))


def replace_text(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def hash_file(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def update_checksums(directory):
    def update(manifest):
        paths = {name: Path(directory, name) for name in manifest["files"]}
        manifest["files"] = {name: hash_file(path) for name, path in paths.items() if path.exists()}

    edit_json(f"{directory}/concepts.json", update)


def list_failed_checks(*arguments):
    result = invoke_json("verify", *arguments, exits=1)
    assert (result["verified"], result["signed_off"]) == (False, False)
    return [check["name"] for check in result["checks"] if check["passed"] is False]


def assert_refused(directory):
    assert list_failed_checks(directory) == ["hashes"]
    for command in ("predict", "explain"):
        assert "damaged" in invoke_json(command, directory, "rows.csv", exits=2)["error"]


@pytest.mark.parametrize("directory", ["plain", "full", "export-table"])
def test_every_missing_or_modified_file_is_refused(directory):
    for path in [path for path in Path(directory).rglob("*") if path.is_file()]:
        content = path.read_bytes()
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
        assert_refused(directory)
        path.unlink()
        assert_refused(directory)
        path.write_bytes(content)
    assert invoke_json("verify", directory)["verified"]


@pytest.mark.parametrize("directory", ["plain", "export-table"])
@pytest.mark.parametrize(
    "edit_fn",
    [
        lambda manifest: manifest.pop("files"),
        lambda manifest: manifest["files"].clear(),
        lambda manifest: manifest["config"]["review"].update(reviewer="label-studio"),
        lambda manifest: manifest["concepts"][0].update(source="label-studio"),
        lambda manifest: manifest["concepts"][0].update(name="harmless"),
        lambda manifest: manifest["concepts"].reverse(),
    ],
)
def test_edited_manifest_is_refused(directory, edit_fn):
    edit_json(f"{directory}/concepts.json", edit_fn)
    assert_refused(directory)


@pytest.mark.parametrize("name", ["proofs.safetensors", "report.html", "model.onnx"])
def test_part_removed_with_its_checksum_is_refused(name):
    Path("export-table", name).unlink()
    update_checksums("export-table")
    assert_refused("export-table")


def test_added_report_is_refused_and_an_unrelated_file_is_not():
    Path("plain/notes.txt").write_text("mine")
    assert invoke_json("verify", "plain")["verified"]
    shutil.copy("export/report.html", "plain")
    assert_refused("plain")


def test_reversed_classes_fail_even_with_updated_checksums():
    for directory in ("plain", "export-table"):
        edit_json(f"{directory}/model.json", lambda x: x["architecture"]["classes"].reverse())
        update_checksums(directory)
    assert_refused("plain")
    assert list_failed_checks("export-table") == ["onnx"]


def test_onnx_file_of_another_model_fails_even_with_updated_checksums():
    model = onnx.load("export-table/model.onnx")
    (bias,) = [tensor for tensor in model.graph.initializer if tensor.name.endswith("head.bias")]
    shifted = onnx.numpy_helper.to_array(bias) + 0.05
    bias.CopyFrom(onnx.numpy_helper.from_array(shifted, bias.name))
    for content in (model.SerializeToString(), Path("export/model.onnx").read_bytes(), b"text"):
        Path("export-table/model.onnx").write_bytes(content)
        update_checksums("export-table")
        assert list_failed_checks("export-table") == ["onnx"]


@pytest.mark.parametrize(
    ("weight", "delta", "expected"),
    [("layers.0.0.weight", 1e-6, ["hashes"]), ("head.bias", 50, ["certificates", "onnx"])],
)
def test_modified_weight_fails_even_with_updated_checksums(weight, delta, expected):
    path = Path("export/model.safetensors")
    old_checksum = hash_file(path)
    state = safetensors.torch.load(path.read_bytes())
    state[weight].view(-1)[1] += delta
    path.write_bytes(safetensors.torch.save(state))
    replace_text("export/model.json", old_checksum, hash_file(path))
    update_checksums("export")
    assert list_failed_checks("export") == expected


def test_stripped_export_does_not_pass_as_format_1():
    def downgrade(manifest):
        manifest["format_version"] = 1
        for key in ("model_digest", "public_key", "with_samples"):
            del manifest[key]

    edit_json("full/concepts.json", downgrade)
    Path("full/concepts.json.sig").unlink()
    assert_refused("full")
    replace_text("full/model_card.md", "Model digest", "")
    update_checksums("full")
    assert list_failed_checks("full") == ["onnx"]


def test_only_the_public_key_detects_an_export_that_was_signed_again(settings):
    option = ("--public-key", "keys/export-signing.pub")
    assert invoke_json("verify", "plain", *option)["checks"][-1]["passed"] is True
    assert list_failed_checks("export-table", *option) == ["signature"]

    other_key = ensure_signing_key(settings.model_copy(update={"home": Path("other")}))
    public_key = other_key.public_key().public_bytes_raw().hex()
    for name in ("concepts.json", "verdicts.json"):
        replace_text(f"plain/{name}", '"simulated"', '"label-studio"')
    update_checksums("plain")
    edit_json("plain/concepts.json", lambda manifest: manifest.update(public_key=public_key))
    signature = other_key.sign(Path("plain/concepts.json").read_bytes())
    Path("plain/concepts.json.sig").write_bytes(signature)
    output = invoke_cli("verify", "plain").stdout
    assert output.startswith("Verified: yes. Signed off by people: yes. Signer not checked.\n")
    assert "anyone could have replaced the model or its verdicts" in output
    assert list_failed_checks("plain", *option) == ["signature"]


def test_private_key_is_private_and_stable():
    key_path = Path("keys/export-signing.key")
    assert stat.S_IMODE(key_path.stat().st_mode) == 0o600
    secret = key_path.read_text().splitlines()[1]
    result = invoke_cli("export", get_run_id("table"), "plain")  # identical, so it is accepted
    misuse = invoke_cli("verify", "plain", "--public-key", key_path, exits=2)
    assert "not an Ed25519 public key" in misuse.stderr
    assert secret not in result.output + misuse.output
    assert secret.encode() not in b"".join(path.read_bytes() for path in Path("full").glob("*.*"))


def test_verified_is_reported_apart_from_signed_off():
    for target in ("export-prototypes", get_run_id("two-layers")):
        result = invoke_json("verify", target)
        assert (result["verified"], result["signed_off"], result["reviewer"]) == (
            True,
            False,
            "none",
        )
        assert "not reviewed by anyone" in result["checks"][1]["detail"]
    assert invoke_cli("verify", "plain").stdout.startswith(
        "Verified: yes. Signed off by people: NO"
    )


@pytest.mark.parametrize("source", ["none", "simulated", "api"])
def test_one_verdict_that_is_not_human_decides_the_reviewer(source):
    assert derive_reviewer(["label-studio", source, "label-studio"]) == source


def test_run_export_report_and_model_card_show_one_digest():
    status = invoke_json("resume", get_run_id("unfinished"))
    invoke_json("export", status["run_id"], "out")
    listing = "".join(
        f"{hash_file(f'out/{name}')}  {name}\n" for name in ("model.json", "model.safetensors")
    )
    digest = hashlib.sha256(listing.encode()).hexdigest()
    assert digest in Path(status["report"]).read_text()
    assert digest in Path("out/model_card.md").read_text()
    for target in (status["run_id"], "out"):
        assert invoke_json("verify", target)["model_digest"] == digest


@pytest.mark.parametrize("pattern", ["evaluations", "models", "layer-1/round-1/training"])
def test_completed_run_with_a_missing_record_fails(pattern):
    shutil.rmtree(Path("store/runs", get_run_id("table"), pattern))
    assert list_failed_checks(get_run_id("table"))


@pytest.mark.parametrize(
    ("name", "data"), [("table", "rows.csv"), ("image-prototypes", "bars.npz")]
)
def test_default_export_holds_no_sample_and_is_usable(settings, name, data):
    files = invoke_json("export", get_run_id(name), "out")["files"]
    content = b"".join(Path("out", file_name).read_bytes() for file_name in files)
    dataset = load_run_data(Run.from_id(settings, get_run_id(name)))
    for split in (dataset.train, dataset.validation, dataset.test):
        assert not any(sample.tobytes() in content for sample in split.to_inputs() if sample.any())
    assert b"PNG" not in content
    assert b"base64" not in content
    assert invoke_json("verify", "out")["verified"]
    assert invoke_json("explain", "out", data, "--row", 1)["explanations"]


def test_with_samples_adds_the_cards_report_and_certificates():
    plain_names, full_names = ({path.name for path in Path(x).iterdir()} for x in ("plain", "full"))
    assert full_names - plain_names == {"cards", "report.html", "proofs.safetensors"}
    assert invoke_json("verify", "full")["checks"][2]["passed"] is True
    assert "--with-samples" in invoke_json("verify", "plain")["checks"][2]["detail"]


def test_unfinished_run_is_not_exported():
    shutil.rmtree(Path("store/runs", get_run_id("table"), "evaluations"))
    assert "unfinished" in invoke_json("export", get_run_id("table"), "out", exits=2)["error"]
    assert not Path("out").exists()


def test_failed_export_leaves_no_file(monkeypatch):
    Path("parent/existing/trail.csv").mkdir(parents=True)
    invoke_cli("export", get_run_id("table"), "parent/existing", "--with-samples", exits=2)
    write_bytes = Path.write_bytes

    def write_until_full(path, content):
        if path.name == "model.onnx":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    assert "No space" in invoke_json("export", get_run_id("table"), "parent/new", exits=2)["error"]
    assert sorted(path.name for path in Path("parent").rglob("*")) == ["existing", "trail.csv"]
