import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from pydantic import SecretStr

from flows import control
from infra.report_server import create_app
from interp_core.errors import InputError
from tests import builders
from tests.programs import invoke_json

HOSTILE = '<img src=x onerror="document.title=1"> {{ 7*7 }}'


def test_the_report_is_self_contained_and_keeps_text_as_text(settings, idx_directory, browser):
    status = control.train(settings, builders.build_config(f"name={HOSTILE}"), str(idx_directory))
    page, requests = browser.new_page(viewport={"width": 1366, "height": 768}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(status.report.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [status.report.as_uri()]
    assert page.locator("h1").inner_text() == HOSTILE
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator(".concepts figure").count() == status.review.accepted
    text = page.inner_text("body")
    assert "No person has signed off" in text
    assert f"{status.robustness[1].attacked:.2%}" in text
    assert "10 queries" in text

    assert "May it be used? No." in page.inner_text("#acceptance")
    assert "of 255 grey levels" in page.inner_text(".overview")
    expect(page.locator("header")).to_be_in_viewport(ratio=1)
    titles = page.locator("nav a").all_inner_texts()
    assert (titles[:2], titles[-1]) == (["Concepts", "Accuracy and errors"], "Terms")
    page.get_by_role("link", name="Robustness").click()
    expect(page.get_by_role("heading", name="Robustness")).to_be_in_viewport()
    page.set_viewport_size({"width": 400, "height": 900})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    page.close()

    result = invoke_json("check", status.run_id, exits=1)
    assert result["acceptance"] == invoke_json("status", status.run_id)["acceptance"]
    relaxed = ["--set=acceptance.sign_off=false", "--set=acceptance.min_recall=0"]
    assert invoke_json("check", "latest", *relaxed)["passed"]
    invoke_json("check", "latest", *relaxed, "--set=acceptance.min_certified=1", exits=1)
    invoke_json("check", "latest", "--set=seed=1", exits=2)
    check_report_server(settings, status)


def check_report_server(settings, status):
    """The server on a directory store. tests/stack covers MinIO, in a browser."""
    with pytest.raises(InputError, match="INTERP_REPORT_AUTH"):
        create_app(settings)
    app = create_app(settings.model_copy(update={"report_auth": SecretStr("auditor:secret")}))
    client = TestClient(app)
    path = f"/runs/{status.run_id}"
    files_before = sorted(settings.home.rglob("*"))
    for auth in (None, ("auditor", "wrong"), ("", "")):
        assert [client.get(url, auth=auth).status_code for url in ("/", path)] == [401, 401]
    client.auth = ("auditor", "secret")
    assert client.get(path).content == status.report.read_bytes()
    listing = client.get("/").text
    assert f'href="runs/{status.run_id}"' in listing
    assert HOSTILE not in listing
    for missing in ("/runs/<b>", f"{path}/evaluations/{'0' * 12}", "/docs"):
        response = client.get(missing)
        assert (response.status_code, "<b>" in response.text) == (404, False)
    assert client.delete(path).status_code == 405
    assert sorted(settings.home.rglob("*")) == files_before
