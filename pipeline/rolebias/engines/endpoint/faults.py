"""What a failed call means, in words that hold neither the key nor the prompt."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from rolebias._util.redaction import HIDDEN
from rolebias.exchange import USE_ALTERNATING, Response

FILTERED = "the server's content filter blocked it"

_LONGEST_WAIT = 600
_QUOTED = 300
_KEY_PIECE = 8
_PROMPT_PIECE = 24
_FILTER = re.compile(r"content.(filter|policy|management)|(input|prompt) was flagged", re.I)
_TOO_LONG = re.compile(r"context.(length|size|window)|maximum model length|prompt is too long", re.I)
_NO_MODEL = re.compile(r"model_not_found|(invalid|unknown) model|not a valid model", re.I)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance is too low", re.I)
_INVALID = re.compile(r"invalid.request|bad.?request", re.I)
_ROLE_ORDER = re.compile(r"must alternate", re.I)
_BAD_KEY = re.compile(r"(invalid|incorrect).api.key|api.key.(not valid|invalid)", re.I)
_UNSUPPORTED = re.compile(r"does not support parameters", re.I)


class RequestFault(Exception):
    """This request ends here, with this response."""

    def __init__(self, status: str, cause: str, text: str | None = None) -> None:
        self.response = Response(status, text=text, error=cause)


class FutileCall(RequestFault):
    """A call was made in vain, and so might all that are like it be."""

    def __init__(self, cause: str, response: Response | None = None) -> None:
        self.cause, self.response = cause, response or Response("error", error=cause)


class Unlisted(FutileCall):
    """The server does not list a candidate."""


class Rejected(FutileCall):
    def __init__(self, cause: str, complaint: str) -> None:
        """`complaint` is the server's whole message, which must not be shown."""
        super().__init__(cause)
        self.complaint = complaint


class TransientFault(Exception):
    """The same call may work later."""

    def __init__(self, cause: str, wait: float = 0) -> None:
        super().__init__(cause)
        self.wait = wait


class UnusableReply(TransientFault):
    """A reply that was paid for, and holds no answer."""


class Denied(TransientFault):
    """If this lasts, and for any prompt, no request to this model can work."""


class ModelFault(Exception):
    """No request to this model can work."""


def http_fault(
    status: int, headers: Mapping[str, str], body: object, said: str, *, uneven: bool, has_answered: bool
) -> Exception:
    """`said` is the server's message, fit to be shown. `uneven`: the call's turns do not alternate."""
    wait = retry_after(headers)
    lasting = Denied if has_answered else ModelFault  # a key or a name that has worked may do so again
    clues = f"{body.get('code')} {body.get('type')} {said}" if isinstance(body, dict) else said
    answer = f"HTTP {status}: {said}" if said else f"HTTP {status}"
    if status in (400, 403, 422) and _FILTER.search(clues):
        return RequestFault("refused", FILTERED)
    if status == 413 or (status in (400, 422) and _TOO_LONG.search(clues)):
        return RequestFault("too_long", "the prompt and its answer exceed the server's limit")
    if status == 401 or (status == 400 and _BAD_KEY.search(clues)):
        # Not quoted, because servers print both ends of a wrong key.
        return lasting(f"refuses the key (HTTP {status}). Export a valid one, and name it in `api_key_env`")
    if _NO_CREDIT.search(clues):
        return ModelFault(f"says that the account has no credit ({answer})")
    if wait > _LONGEST_WAIT:
        return ModelFault(f"asks for a wait of {wait:,.0f} s ({answer}). Run again later")
    # Credit may only be held by calls in flight, and a firewall may object to one prompt or one moment.
    if status == 402:
        return Denied(f"says that the account has no credit ({answer})", wait)
    if status == 403:
        return Denied(f"denies access ({answer}). Check what the key may use", wait)
    if status < 400 or status in (404, 405) or (status == 400 and _NO_MODEL.search(clues)):
        return lasting(f"does not serve this model here ({answer}). Check the model's name and `base_url`")
    if uneven and _ROLE_ORDER.search(said):  # some servers call their template's refusal a fault of their own
        return FutileCall(f"the server rejects it ({answer}). {USE_ALTERNATING}")
    if status in (408, 409, 429) or (status >= 500 and not _UNSUPPORTED.search(said)):
        return TransientFault(f"the server answered {answer}", wait)
    fix = f". {USE_ALTERNATING}" if uneven else ""
    if "logprobs" in said:
        fix = ". Use --mode generate"
    elif "temperature" in said:
        fix = ". To accept the server's own, set `extra_body: {temperature: null}`"
    return Rejected(f"the server rejects it ({answer}){fix}", str(body))


def error_within(body: object) -> tuple[int, object] | None:
    """The status and the error that a gateway has put into a reply of status 200."""
    body = body[0] if isinstance(body, list) and body else body
    if not isinstance(body, dict) or body.get("choices"):
        return None
    if not (error := body if body.get("object") == "error" else body.get("error")):
        return None
    given = error if isinstance(error, dict) else {}
    codes = (str(given.get(name)) for name in ("code", "status", "status_code"))
    status = next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), None)
    about_the_call = any(
        known.search(str(error)) for known in (_INVALID, _FILTER, _TOO_LONG, _NO_MODEL, _BAD_KEY)
    )
    return status or (400 if about_the_call else 500), error


def retry_after(headers: Mapping[str, str]) -> float:
    """Seconds, from a number or a date; 0 if there is neither."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if 0 <= seconds < math.inf:
            return seconds
    try:
        date = parsedate_tz(headers.get("retry-after", ""))
        return max(mktime_tz(date) - time.time(), 0) if date else 0
    except (ValueError, OverflowError):
        return 0


def quotable(body: object, key: str | None, prompt: str) -> str:
    """A server's message on one line. Servers echo keys, and prompts, which may be confidential."""
    if isinstance(body, dict):
        body = body.get("message") or body.get("detail") or body
    text = str(body or "").encode(errors="replace").decode()
    words = (text.replace(key, HIDDEN) if key else text).split()[:_QUOTED]
    # A key that was cut or escaped still shows long pieces of itself.
    pieces = [key[at : at + _KEY_PIECE] for at in range(len(key) - _KEY_PIECE + 1)] if key else []
    line = " ".join(HIDDEN if any(piece in word for piece in pieces) else word for word in words)
    line = "".join(filter(str.isprintable, line[:_QUOTED]))
    prompt = " ".join(prompt.split())
    echoes = (at for at in range(len(line) - _PROMPT_PIECE + 1) if line[at : at + _PROMPT_PIECE] in prompt)
    echo = next(echoes, None)
    return line.rstrip(".") if echo is None else f"{line[:echo]}[prompt]"


def without_key(text: str | None, key: str | None) -> str | None:
    """For replies, which a placeholder such as `x` or `EMPTY` must not change."""
    return text.replace(key, HIDDEN) if text and key and len(key) >= _KEY_PIECE else text
