"""A read-only web server for the reports in the store, behind HTTP Basic authentication."""

import re
import secrets
from typing import Annotated

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBasic, HTTPBasicCredentials
from starlette.exceptions import HTTPException as StarletteHTTPException

from interp_core.errors import InputError, InterpError, ServiceError
from tasks.report.run_index import list_run_entries
from tasks.report.templates import render_template
from tasks.runs.evaluations import Evaluation
from tasks.runs.late_changes import annotate_report, list_changed_answers
from tasks.runs.records import REPORT_FILE
from tasks.runs.review_state import load_review_states
from tasks.runs.run import Run
from tasks.runs.status import get_current_event
from tasks.settings import DEFAULT_REPORT_PORT, Settings, load_settings
from tasks.store import keys

PAGE_SIZE = 50
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # A sign-off can be withdrawn at any time.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_LOGIN_MESSAGE = (
    "Reload this page to log in. An engineer can give you the user name and the password: "
    "they are the two parts of INTERP_REPORT_AUTH."
)
_basic_auth = HTTPBasic(realm="Interp Pipeline reports", auto_error=False)


def create_app(settings: Settings) -> FastAPI:
    """Return the application. It accepts the logins `report_auth` and `prefect_auth`.

    Raises:
        InputError: `report_auth` is not of the form USER:PASSWORD.
    """
    if not re.fullmatch(r"[^:]+:.+", settings.report_auth.get_secret_value()):
        raise InputError("Set INTERP_REPORT_AUTH to USER:PASSWORD. Reports need a login.")
    logins = [
        secret.get_secret_value().encode()
        for secret in (settings.report_auth, settings.prefect_auth)
        if secret.get_secret_value()
    ]

    def require_login(given: Annotated[HTTPBasicCredentials | None, Depends(_basic_auth)]) -> None:
        # Prefect's login page takes the whole of USER:PASSWORD as the password, so accept that too.
        candidates = (f"{given.username}:{given.password}", given.password) if given else ()
        if not any(
            secrets.compare_digest(candidate.encode(), login)
            for candidate in candidates
            for login in logins
        ):
            raise HTTPException(401, _LOGIN_MESSAGE, _basic_auth.make_authenticate_headers())

    pages = APIRouter(dependencies=[Depends(require_login)])

    @pages.get("/")
    def show_runs(page: Annotated[int, Query(ge=1, le=10**6)] = 1) -> HTMLResponse:
        entries, has_more = list_run_entries(settings, (page - 1) * PAGE_SIZE, PAGE_SIZE)
        return _build_response(
            render_template("runs", entries=entries, page=page, has_more=has_more)
        )

    @pages.get("/runs/{run_id}")
    def show_report(run_id: str) -> HTMLResponse:
        run = _open_run(settings, run_id)
        if html := _find_report(Evaluation(run, run.config.evaluation)):
            return _build_response(html)
        state = get_current_event(run).state.replace("_", " ")
        raise HTTPException(
            404, f"Run {run.id} has no report yet (state: {state}). It will be at this address."
        )

    @pages.get("/runs/{run_id}/evaluations/{name}")
    def show_evaluation(run_id: str, name: str, baselines: bool = False) -> HTMLResponse:
        run = _open_run(settings, run_id)
        if (
            re.fullmatch("[0-9a-f]{12}", name)
            and run.has_record(keys.format_evaluation_record_name(name))
            and (html := _find_report(Evaluation.from_store(run, name, baselines=baselines)))
        ):
            return _build_response(html)
        raise HTTPException(404, f"Run {run.id} has no report of this evaluation.")

    app = FastAPI(openapi_url=None)
    app.include_router(pages)
    app.get("/health")(lambda: {"healthy": True})
    for error_type in (StarletteHTTPException, InterpError, ServiceError, OSError):
        app.add_exception_handler(error_type, _render_error)
    return app


def _open_run(settings: Settings, run_id: str) -> Run:
    try:
        return Run.from_id(settings, run_id)
    except InputError:
        raise HTTPException(404, f"There is no run {run_id} in this store.") from None


def _find_report(evaluation: Evaluation) -> bytes | None:
    """Return the latest report, with any answers that were changed since it was written."""
    if (latest_report := evaluation.find_latest_report()) is None:
        return None
    run = evaluation.run
    changed_answers = list_changed_answers(run.store, load_review_states(run))
    return annotate_report(latest_report[1].read_file(REPORT_FILE), changed_answers)


def _render_error(request: Request, error: Exception) -> HTMLResponse:
    if not isinstance(error, StarletteHTTPException):
        error = HTTPException(500 if isinstance(error, InterpError) else 503, str(error))
    # The link is relative, so that it also works below a reverse proxy's path prefix.
    root_path = "../" * (request.url.path.count("/") - 1) or "./"
    html = render_template("error", message=error.detail, root_path=root_path)
    response = _build_response(html, error.status_code)
    response.headers.update(error.headers or {})
    return response


def _build_response(html: str | bytes, status_code: int = 200) -> HTMLResponse:
    return HTMLResponse(html, status_code, RESPONSE_HEADERS)


if __name__ == "__main__":
    loaded_settings = load_settings()
    uvicorn.run(
        create_app(loaded_settings),
        host=loaded_settings.bind_address,
        port=loaded_settings.report_port or DEFAULT_REPORT_PORT,
        access_log=False,
        server_header=False,
    )
