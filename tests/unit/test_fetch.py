"""The address rule as a pure function, and the fetcher against a server of our own."""

import asyncio
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from vlmserve.deployments.config import FetchConfig
from vlmserve.deployments.stages.fetch import Fetcher, may_connect
from vlmserve.protocol.errors import ServeError

NOT_PUBLIC = """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1
    :: ::1 fe80::1 fd00::1 fec0::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_addresses_that_are_not_public_are_refused(address):
    assert not may_connect("host", address, [])


def test_public_and_listed_addresses_pass():
    assert may_connect("host", "93.184.215.14", [])
    assert may_connect("host", "64:ff9b::5db8:d70e", [])
    assert may_connect("host", "10.1.2.3", ["10.1.0.0/16"])
    assert may_connect("Files.Local", "10.1.2.3", ["files.local"])
    assert not may_connect("other", "10.2.0.1", ["files.local", "10.1.0.0/16"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        targets = {
            "/hop": "/file",
            "/loop": "/loop",
            "/unlisted": f"http://127.0.0.1:{self.server.server_port}/file",
        }
        self.send_response(302 if self.path in targets else 404 if self.path == "/gone" else 200)
        self.send_header("Location", targets.get(self.path, ""))
        self.end_headers()
        time.sleep(2 * (self.path == "/slow"))
        with suppress(OSError):
            self.wfile.write(b"x" * 2000 if self.path == "/big" else self.headers["Host"].encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetch(server, path, allow=("localhost",)):
    fetcher = Fetcher(FetchConfig(allow=allow, timeout_s=1), max_bytes=1000)
    return asyncio.run(fetcher.read(f"http://localhost:{server.server_port}{path}", "image"))


def test_a_listed_host_is_fetched_through_redirects(server):
    assert fetch(server, "/hop") == f"localhost:{server.server_port}".encode()


def test_an_unlisted_host_is_never_contacted(server):
    with pytest.raises(ServeError, match=r"fetch\.allow"):
        fetch(server, "/file", allow=())
    with pytest.raises(ServeError, match=r"fetch\.allow"):
        fetch(server, "/unlisted")
    assert server.seen == ["/unlisted"]


@pytest.mark.parametrize(
    ("path", "words"),
    [("/gone", "404"), ("/loop", "redirects"), ("/big", "request_bytes"), ("/slow", "timeout_s")],
)
def test_fetching_is_bounded(server, path, words):
    with pytest.raises(ServeError, match=words):
        fetch(server, path)


@pytest.mark.parametrize(
    "url",
    ["data:image/png,abc", "data:,", "data:image/png;base64", "data:;base64,a", "file:///a", ""],
)
def test_other_urls_name_the_field(url):
    with pytest.raises(ServeError, match="`image`"):
        asyncio.run(Fetcher(FetchConfig(), 1000).read(url, "image"))
