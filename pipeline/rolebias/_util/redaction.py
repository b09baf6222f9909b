"""Keeps tokens, keys and passwords out of messages. Other people's exceptions quote them."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from rolebias._util.quotes import without_quotes

HIDDEN = "[key]"

SHORTEST_SECRET = 8  # a placeholder such as `EMPTY` must not eat words
_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:TOKEN|KEY|APIKEY|SECRET|PASSWORD|AUTH_STRING|WEBHOOK(?:_URL)?)$")
_USUAL_PATH = re.compile(r"(/(api|openai|inference|v\d(beta)?))*/?")
# For those that this process does not hold, such as a worker's. Group 1 is kept.
_SHAPES = (
    re.compile(r"(?<![A-Za-z0-9])()(?:hf_(?:oauth_|jwt_)[\w.-]{20,}|hf_[A-Za-z0-9]{24,}|sk-[\w-]{32,})"),
    re.compile(r"(\bBearer\s+)(?=[\w.~+/=-]*[\d_])[\w.~+/=-]{8,}"),
    re.compile(r"(://)[^\s/@]+(?=@)"),
    re.compile(r"(?i)([?&][\w-]{0,30}(?:signature|credential|token|key|secret|password|sig)=)[^\s&'\"]+"),
)


def redact(text: str) -> str:
    for secret in sorted(_held(), key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    for shape in _SHAPES:
        text = shape.sub(rf"\1{HIDDEN}", text)
    return without_quotes(text)


def public_address(url: str) -> str | None:
    """An address without a user, a query or an unusual path, which can hold a key. None for other text."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if (
            parts.scheme
            and parts.hostname
            and "@" not in url.removeprefix(f"{parts.scheme}://{parts.netloc}")
        ):
            path = parts.path if _USUAL_PATH.fullmatch(parts.path) else "/…"
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
    return None


def hub_token_file() -> Path:
    """Where `hf auth login` puts it. The hub's client knows, but is slow to import."""
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    return Path(os.path.expanduser(os.path.expandvars(os.environ.get("HF_TOKEN_PATH") or f"{home}/token")))


def _held() -> Iterator[str]:
    for name in os.environ:
        if _SECRET_VARIABLE.search(name):
            yield os.environ[name].strip()
    with suppress(OSError, ValueError):
        yield hub_token_file().read_text().strip()
