"""The built site in a browser, and the links to the manual from outside it."""

import json
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from browsers import chromium
from helpers import ROOT, wait_until


@pytest.fixture
def site(tmp_path):
    """`make docs` checks the links."""
    build = [sys.executable, "-m", "mkdocs", "build", "--no-strict", "--site-dir", tmp_path / "site"]
    subprocess.run(build, cwd=ROOT, check=True)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_search_finds_a_setting_and_nothing_comes_from_another_host(site, tmp_path):
    with chromium(tmp_path) as browser:
        browser.get(f"{site}?q=swap_models")
        wait_until(
            lambda: browser.find_elements("css selector", ".md-search-result [href*='reference/settings']")
        )
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    asked = {e["params"]["request"]["url"] for e in events if e["method"] == "Network.requestWillBeSent"}
    assert f"{site}site.css" in asked
    assert [url for url in asked if not url.startswith((site, "data:", "blob:", "chrome:"))] == []


def test_every_page_that_is_named_outside_the_manual_exists():
    places = ("README.md", "CONTRIBUTING.md", "Makefile", "infra/**/*", "examples/**/*.yaml")
    places += tuple(f"{folder}/**/*.py" for folder in ("schemas", "pipeline", "flows", "benchmarks"))
    named = {
        (str(path.relative_to(ROOT)), page)
        for place in places
        for path in ROOT.glob(place)
        if path.is_file()
        for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.(?:md|png)", path.read_text())
    }
    assert ("README.md", "docs/tutorials/gate.md") in named
    assert sorted((path, page) for path, page in named if not (ROOT / page).exists()) == []
