"""A hub on loopback, with the few routes that a download uses."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = {}
        """By name, each file's content. Other content is another commit."""
        self.gated, self.fetched, self.calls = set(), set(), 0

    def commit(self, repository):
        return hashlib.sha1(repr(self.repositories[repository]).encode()).hexdigest()

    def put(self, repository, folder):
        self.repositories[repository] = {path.name: path.read_bytes() for path in folder.iterdir()}


def serving(tmp_path, monkeypatch):
    """The body of a fixture. Points the real libraries at an empty hub, and lets them reach no other host."""
    import datasets
    from huggingface_hub import HfFileSystem, constants

    server = Hub()
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    for module, name, value in [
        (constants, "ENDPOINT", url),
        (constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"),
        (constants, "HF_HUB_OFFLINE", False),
        (constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True),
        (constants, "HF_HUB_CACHE", str(tmp_path / "hub")),
        (datasets.config, "HF_ENDPOINT", url),
        (datasets.config, "HF_HUB_OFFLINE", False),
    ]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setenv("no_proxy", "*")
    strays, look_up = [], socket.getaddrinfo

    def only_loopback(host, port, *rest, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strays.append(host)
            raise OSError("not the hub")
        return look_up(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    yield server
    server.shutdown()
    server.server_close()
    HfFileSystem.clear_instance_cache()
    assert not strays


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.calls += 1
        path = unquote(urlsplit(self.path).path).removeprefix("/api")
        parts = path.removeprefix("/datasets").removeprefix("/models").split("/")[1:]
        repository, (route, revision, *name) = "/".join(parts[:2]), parts[2:] or ["revision", "main"]
        files, name, self.commit = self.server.repositories.get(repository), "/".join(name), ""
        if files is None:
            return self.reply(401, error="RepoNotFound")
        self.commit = self.server.commit(repository)
        if revision not in ("main", "v1", self.commit):
            return self.reply(404, error="RevisionNotFound")
        if route == "revision":
            return self.reply(
                200, {"id": repository, "sha": self.commit, "siblings": [{"rfilename": n} for n in files]}
            )
        if route in ("tree", "paths-info"):
            entries = {n: {"type": "file", "size": len(files[n])} for n in files}
            entries |= {n.partition("/")[0]: {"type": "directory"} for n in files if "/" in n}
            deep = "recursive=true" in self.path.lower()
            listed = [
                n
                for n in entries
                if (n.startswith(name) and n != name if deep else n.rpartition("/")[0] == name)
            ]
            return self.reply(200, [{"path": n, "oid": self.commit} | entries[n] for n in listed])
        if name not in files:
            return self.reply(404, error="EntryNotFound")
        # A gated repository may still show what describes it.
        if repository in self.server.gated and not name.endswith(("README.md", ".json")):
            return self.reply(401, error="GatedRepo")
        self.server.fetched.add(name)
        return self.reply(200, files[name])

    do_HEAD = do_GET

    def reply(self, status, body=b"", error=""):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", self.commit)
        self.send_header("X-Error-Code", error)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
