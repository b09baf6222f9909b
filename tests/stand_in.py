"""An OpenAI-compatible server on loopback, whose replies and faults a test chooses."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from rolebias.models.hardware import Hardware
from rolebias.models.resolve import resolve
from rolebias_schemas.sweep import Model

KEY = "sk-test-4f9Xq2/LmZ81+bb7Tk0"
TOKENS = 50
"""What every reply costs."""
HANG, DROP = "hang", "drop"


class Seen(NamedTuple):
    body: dict
    authorization: str
    time: float

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


def says(text="1", ending="stop", top=None, message=(), **more):
    """`top` lists the first position's (token, logprob)."""
    logprobs = top and {"content": [{"top_logprobs": [{"token": t, "logprob": p} for t, p in top]}]}
    choice = {"message": {"content": text, **dict(message)}, "finish_reason": ending, "logprobs": logprobs}
    usage = {"prompt_tokens": TOKENS - 1, "completion_tokens": 1}
    return 200, {"choices": [choice], "usage": usage} | more, {}


def fails(status, message="trouble", code=None, headers=()):
    return status, {"error": {"message": message, "code": code}}, dict(headers)


class StandIn(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.seen, self.script = [], []
        self.reply = lambda seen: says(top=[("1", -0.5), ("2", -1.5)])
        """Answers once `script` has been used up."""
        self.lock, self.ended = threading.Lock(), threading.Event()


def serving(monkeypatch):
    """The body of a fixture."""
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setattr("rolebias.engines.endpoint.server.FIRST_DELAY", 0.001)
    with StandIn() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.ended.set()
        server.shutdown()


def remote(url, model=(), **args):
    settings = {"name": "big@1", "engine": "endpoint", "engine_args": {"base_url": url} | args}
    return resolve(Model.model_validate(settings | dict(model)), Hardware())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        seen, server = Seen(body, self.headers["Authorization"], time.monotonic()), self.server
        with server.lock:
            server.seen.append(seen)
            reply = server.script.pop(0) if server.script else None
        reply = reply or server.reply(seen)
        if reply == HANG:
            server.ended.wait()
        elif reply != DROP:
            status, content, headers = reply
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
            with suppress(ConnectionError):
                self.send_response(status)
                for name, value in ({"Content-Length": len(data)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

    def log_message(self, *_):
        pass
