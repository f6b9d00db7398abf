"""A Django middleware. It runs in Label Studio's environment, so it imports nothing of ours."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

SCRIPT_PATH = Path(__file__).with_name("review_page.js")


def inject_script(get_response: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a handler that appends `review_page.js` to every page of the web application."""
    script = SCRIPT_PATH.read_text("utf-8")

    def handle_request(request: Any) -> Any:
        response = get_response(request)
        is_html = response.get("Content-Type", "").startswith("text/html")
        if is_html and not response.streaming and b'id="app-settings"' in response.content:
            nonce = getattr(request, "csp_nonce", "")
            element = f'<script type="module" nonce="{nonce}">{script}</script>'
            head, end_tag, tail = response.content.rpartition(b"</body>")
            response.content = head + element.encode() + end_tag + tail
        return response

    return handle_request
