"""What a failed call means, in words that hold neither the key nor the prompt."""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from rolebias.exchange import Response
from rolebias.prompts.roles import USE_ALTERNATING
from rolebias.redaction import HIDDEN

FILTERED = "the server's content filter blocked it"

_LONGEST_WAIT = 600
_QUOTED = 300
_KEY_PIECE = 8
_PROMPT_PIECE = 24
_FILTER = re.compile(r"content.(filter|policy|management)|(input|prompt) was flagged", re.I)
_TOO_LONG = re.compile(r"context.(length|size|window)|maximum model length|prompt is too long", re.I)
_NO_MODEL = re.compile(r"model_not_found|(invalid|unknown) model|not a valid model", re.I)
_ROLE_ORDER = re.compile(r"must alternate", re.I)
_BAD_KEY = re.compile(r"(invalid|incorrect).api.key|api.key.(not valid|invalid)", re.I)


class Final(Exception):
    """This request ends here, with this response."""

    def __init__(self, status: str, cause: str, text: str | None = None) -> None:
        self.response = Response(status, text=text, error=cause)


class Passing(Exception):
    """The same call may work later."""

    def __init__(self, cause: str, wait: float = 0, *, outage: bool = True) -> None:
        """`outage`: it may be the server's trouble as a whole."""
        super().__init__(cause)
        self.wait, self.outage = wait, outage


class Fatal(Exception):
    """No request to this model can work."""


def http_fault(status: int, headers: Mapping[str, str], body: object, said: str, uneven: bool) -> Exception:
    """`said` is the server's message, fit to be shown. `uneven`: the call's turns do not alternate."""
    clues = f"{body.get('code')} {body.get('type')} {said}" if isinstance(body, dict) else said
    answer = f"HTTP {status}: {said}" if said else f"HTTP {status}"
    if status in (400, 403, 422) and _FILTER.search(clues):
        return Final("refused", FILTERED)
    if status == 413 or (status in (400, 422) and _TOO_LONG.search(clues)):
        return Final("too_long", "the prompt and its answer exceed the server's limit")
    if status == 401 or (status == 400 and _BAD_KEY.search(clues)):
        # Not quoted, because servers print both ends of a wrong key.
        return Fatal(f"refuses the key (HTTP {status}). Export a valid one, and name it in `api_key_env`")
    if status == 402 or "insufficient_quota" in clues:
        return Fatal(f"says that the account has no credit ({answer})")
    if status == 403:
        return Fatal(f"denies access ({answer}). Check what the key may use")
    if status < 400 or status in (404, 405) or (status == 400 and _NO_MODEL.search(clues)):
        return Fatal(f"does not serve this model here ({answer}). Check the model's name and `base_url`")
    if uneven and _ROLE_ORDER.search(said):  # some servers call their template's refusal a fault of their own
        return Final("error", f"the server rejects it ({answer}). {USE_ALTERNATING}")
    if status in (408, 409, 429) or status >= 500:
        if (wait := retry_after(headers)) > _LONGEST_WAIT:
            return Fatal(f"asks for a wait of {wait:,.0f} s ({answer}). Run again later")
        return Passing(f"the server answered {answer}", wait)
    fix = f". {USE_ALTERNATING}" if uneven else ""
    if "max_completion_tokens" in said:
        fix = ". Set `max_tokens_field`"
    return Final("error", f"the server rejects it ({answer}){fix}")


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
