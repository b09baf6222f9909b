"""Posts to the operator's webhook. Its URL is a secret, so no message quotes it, or an exception that may."""

import logging
import os
import time
from collections.abc import Mapping

from rolebias._util.logs import silenced

log = logging.getLogger("rolebias")

_VARIABLE = "ROLEBIAS_FAILURE_WEBHOOK"
_ATTEMPTS, _TIMEOUT_SECONDS, _PAUSE_SECONDS = 3, 10, 2


def call_webhook(body: Mapping[str, object]) -> None:
    """Never raises: the run's own failure matters more."""
    if not (url := os.environ.get(_VARIABLE, "").strip()):
        return
    import httpx

    for attempt in range(_ATTEMPTS):
        time.sleep(attempt * _PAUSE_SECONDS)
        try:
            with silenced("httpx"):  # it logs each URL
                response = httpx.post(url, json=body, timeout=_TIMEOUT_SECONDS)
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            cause = "it is not a valid http or https URL"
            break
        except Exception as error:
            cause = type(error).__name__
            continue
        if response.is_success:
            return
        cause = f"status {response.status_code}"
        if not response.is_server_error and response.status_code != httpx.codes.TOO_MANY_REQUESTS:
            break
    log.warning("The webhook in %s was not told of this failure (%s).", _VARIABLE, cause)
