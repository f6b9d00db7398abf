"""Helpers that annotate cards, in a browser or through the API."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass

import httpx
from playwright.sync_api import expect

from flows import control
from review.label_studio import members
from review.reviewer import ReviewBatch
from review.verdicts import Card
from tasks.runs.run import Run
from tests.builders import build_config

PASSWORD = secrets.token_hex(12)


def build_batch(card_count=2, fingerprint="a"):
    cards = [
        Card(layer=0, round=0, neuron=index, fingerprint=fingerprint) for index in range(card_count)
    ]
    return ReviewBatch(cards, lambda name: name.encode())


def start_local_run(settings, data_directory, *overrides):
    """Train in this process until the first cards wait."""
    config = build_config("review.reviewer=label-studio", "pool.name=none", *overrides)
    status = control.train(settings, config, str(data_directory), wait=False)
    return Run.from_id(settings, status.run_id)


@dataclass(frozen=True)
class ReviewerSession:
    """A reviewer's login, which sends the requests that Label Studio's page would."""

    email: str
    http: httpx.Client

    def post_form(self, path, **parameters):
        self.http.get(path, params=parameters)
        fields = {"email": self.email, "password": PASSWORD}
        fields["csrfmiddlewaretoken"] = self.http.cookies["csrftoken"]
        return self.http.post(path, params=parameters, data=fields)

    def get_next_task_id(self, project_id):
        response = self.http.get(f"/api/projects/{project_id}/next")
        return None if response.status_code == 404 else response.raise_for_status().json()["id"]

    def submit_answer(self, task_id, choice, name=None):
        body = {"result": build_annotation_result(choice, name)}
        self.http.post(f"/api/tasks/{task_id}/annotations", json=body).raise_for_status()

    def skip_task(self, task_id):
        body = {"result": [], "was_cancelled": True}
        self.http.post(f"/api/tasks/{task_id}/annotations", json=body).raise_for_status()


@contextmanager
def open_reviewer_session(client, url):
    """Sign up a new reviewer without a browser."""
    token = httpx.URL(members.get_invitation_url(client, url)).params["token"]
    with httpx.Client(base_url=url, timeout=60) as http:
        session = ReviewerSession(f"{secrets.token_hex(4)}@example.org", http)
        assert session.post_form("/user/signup/", token=token).is_redirect
        yield session


def open_page(browser, http_credentials=None):
    """Open a page without cookies, which blocks requests to anything but loopback."""
    page = browser.new_page(
        viewport={"width": 1366, "height": 768},
        ignore_https_errors=True,
        http_credentials=http_credentials,
    )
    page.set_default_timeout(60_000)
    expect.set_options(timeout=60_000)
    page.route("**/heidi-tips*", lambda route: route.abort())  # it makes an external request
    page.route(
        lambda url: not url.startswith(("http://127.", "https://127.")), lambda route: route.abort()
    )
    return page


def log_in_to_prefect(page, settings):
    page.goto(settings.prefect_url)
    page.fill("input[type=password]", settings.prefect_auth.get_secret_value())
    page.get_by_role("button", name="Login").click()
    page.wait_for_url("**/dashboard*")


def sign_up_reviewer(browser, invitation_url, email, password=None):
    """Sign up a new reviewer, and return the logged-in page."""
    page = open_page(browser)
    page.goto(invitation_url)
    page.fill("input[name=email]", email)
    page.fill("input[name=password]", password or secrets.token_hex(12))
    page.get_by_role("button", name="Create Account").click()
    page.wait_for_url(lambda url: "signup" not in url)
    return page


def answer_card_on_page(page, name):
    """Accept the displayed card as `name`, or reject it if `name` is None."""
    location = page.get_by_text(" · Round ").inner_text()
    page.get_by_role("radio", name="accept" if name else "reject").click()
    if name:
        page.get_by_placeholder("A few words").fill(name)
    page.get_by_role("button", name="Submit current annotation").click()
    expect(page.get_by_text(location, exact=True)).to_have_count(0, timeout=60_000)


def list_open_tasks(client, project_id):
    tasks = client.tasks.list(project=project_id)
    return sorted((task for task in tasks if not task.annotations), key=lambda task: task.id)


def build_annotation_result(choice, name=None):
    entries = [{"from_name": "verdict", "type": "choices", "value": {"choices": [choice]}}]
    if name is not None:
        entries.append({"from_name": "concept", "type": "textarea", "value": {"text": [name]}})
    return [entry | {"to_name": "card"} for entry in entries]


def submit_answer(client, task, choice, name=None):
    return client.annotations.create(id=task.id, result=build_annotation_result(choice, name))


def list_artifacts(server, key_part):
    key_filter = {"artifacts": {"key": {"like_": key_part}}, "sort": "CREATED_DESC"}
    return server.send_request("POST", "artifacts/filter", json=key_filter)
