"""A container's health check. Exit code 0 means healthy.

`python -m infra.health URL` expects a successful response from a server. Without a URL it expects
a recent INTERP_ALIVE_FILE, which workers and the watcher touch after each response from Prefect.
"""

import os
import sys
import time
import urllib.request
from pathlib import Path

MAX_AGE_SECONDS = 120


def check_alive_file(path: Path) -> None:
    """Exit with a message unless `path` was touched within `MAX_AGE_SECONDS`."""
    if not path.exists():
        sys.exit("The service has not reached Prefect since it started.")
    if (age := time.time() - path.stat().st_mtime) > MAX_AGE_SECONDS:
        sys.exit(f"The service last reached Prefect {age:.0f} s ago.")


if __name__ == "__main__":
    if sys.argv[1:]:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(sys.argv[1], timeout=5)
    else:
        check_alive_file(Path(os.environ["INTERP_ALIVE_FILE"]))
