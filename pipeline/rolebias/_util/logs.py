"""Messages on standard error, as text or as one JSON object per line, and never with a key in them."""

import io
import json
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TextIO

from rolebias._util.redaction import redact

_log = logging.getLogger("rolebias")
_plain_record = logging.getLogRecordFactory()


def set_up(form: str) -> None:
    """For the rest of the process."""
    logging.setLogRecordFactory(_redacted_record)
    handler: logging.Handler = _TextHandler()
    if form == "json":
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(_JsonFormatter())
        sys.stderr = _Strays(sys.stderr)
    _log.handlers, _log.propagate = [handler], False
    _log.setLevel(logging.INFO)
    sys.excepthook = lambda *error: _log.critical("Unexpected error.", exc_info=error)


def writes_json() -> bool:
    return isinstance(sys.stderr, _Strays)


@contextmanager
def silenced(name: str = _log.name) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def can_redraw() -> bool:
    """Whether standard error is a terminal, on which progress can be drawn."""
    return sys.stderr.isatty()


def event(name: str, **facts: Any) -> dict[str, Any]:
    """The `extra` of a log call, for fields that a JSON log has beside the message."""
    return {"facts": {"event": name, **facts}}


def _redacted_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
    """Every logger's records, since Prefect sends its own to a server."""
    record = _plain_record(*args, **kwargs)
    try:
        message = record.getMessage()
    except Exception:  # the handler reports a call with wrong arguments
        return record
    if (safe := redact(message)) != message:
        record.msg, record.args = safe, ()
    if isinstance(record.exc_info, tuple) and (error := record.exc_info[1]):
        text = "".join(traceback.format_exception(error)).rstrip()
        if (safe := redact(text)) != text:
            record.exc_info, record.exc_text = None, safe
    return record


class _TextHandler(logging.Handler):
    """Looks standard error up each time, because a live display puts itself in its place."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        trace = self.formatException(record.exc_info) if record.exc_info else record.exc_text
        facts = getattr(record, "facts", {}) | ({"traceback": trace} if trace else {})
        return _line(record.levelname.lower(), record.name, record.getMessage(), **facts)


def _line(level: str, logger: str, message: str, **facts: Any) -> str:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    return json.dumps({"time": time, "level": level, "logger": logger, "message": message, **facts})


class _Strays(io.TextIOBase):
    """Takes the place of standard error, so that libraries' warnings become JSON too. Bars are dropped."""

    encoding = "utf-8"

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._unfinished = stream, ""

    def write(self, text: str) -> int:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            if line.strip() and "\r" not in line:
                print(_line("warning", "stderr", redact(line)), file=self._stream, flush=True)
        if "\r" in self._unfinished:
            self._unfinished = "\r"
        return len(text)

    def fileno(self) -> int:
        return self._stream.fileno()
