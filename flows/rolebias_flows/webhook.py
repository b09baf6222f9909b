"""Posts to the operator's webhook. Its URL is a secret, so no message quotes it, or an exception that may."""

import base64
import json
import logging
import os
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

log = logging.getLogger("rolebias")

_VARIABLE = "ROLEBIAS_FAILURE_WEBHOOK"
_ATTEMPTS, _TIMEOUT_SECONDS, _PAUSE_SECONDS = 3, 10, 2


def call_webhook(body: Mapping[str, object]) -> None:
    """Never raises: the run's own failure matters more."""
    if not (url := os.environ.get(_VARIABLE, "").strip()):
        return
    for attempt in range(_ATTEMPTS):
        time.sleep(attempt * _PAUSE_SECONDS)
        try:
            _post(url, json.dumps(body).encode())
            return
        except urllib.error.HTTPError as error:
            cause = f"status {error.code}"
            if error.code < 500 and error.code != 429:
                break
        except ValueError:
            cause = "it is not a valid http or https URL"
            break
        except (OSError, HTTPException) as error:
            inner = getattr(error, "reason", None)
            cause = type(inner if isinstance(inner, OSError) else error).__name__
    log.warning("The webhook in %s was not told of this failure (%s).", _VARIABLE, cause)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow one without the body, and call that success."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


def _post(url: str, body: bytes) -> None:
    # Not with httpx, which logs each URL.
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError
    login, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "rolebias"}
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    request = urllib.request.Request(parts._replace(netloc=host).geturl(), body, headers)
    urllib.request.build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
