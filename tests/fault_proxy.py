"""An HTTP proxy on loopback that injects S3 faults in front of a test's own MinIO."""

import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

ERROR_CODES = {
    403: "AccessDenied",
    409: "ConditionalRequestConflict",
    500: "InternalError",
    503: "SlowDown",
}


@dataclass
class Fault:
    """Applies to the next `count` requests with `method` whose URL contains `url_part`."""

    method: str
    url_part: str
    status: int | None
    """The error to return. With None the request is forwarded, and its response is lost."""
    count: int = 1


@dataclass
class FaultProxy:
    url: str = ""
    faults: list[Fault] = field(default_factory=list)
    authorizations: list[str] = field(default_factory=list)

    def take_fault(self, method, url):
        for fault in self.faults:
            if fault.count and fault.method == method and fault.url_part in url:
                fault.count -= 1
                return fault
        return None


@contextmanager
def run_fault_proxy(upstream_url):
    proxy = FaultProxy()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            proxy.authorizations.append(self.headers.get("Authorization", ""))
            fault = proxy.take_fault(self.command, self.path)
            if fault and fault.status:
                content = f"<Error><Code>{ERROR_CODES[fault.status]}</Code></Error>".encode()
                self.send_reply(fault.status, [("Content-Length", len(content))], content)
                return
            with closing(HTTPConnection(urlsplit(upstream_url).netloc)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                content = response.read()
            if fault:
                self.close_connection = True
            else:
                self.send_reply(response.status, response.getheaders(), content)

        do_GET = do_HEAD = do_PUT = do_DELETE = handle_request  # noqa: N815

        def send_reply(self, status, headers, content):
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        proxy.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()
