"""Servers that speak S3 a little differently: a proxy that misbehaves in front of a real one."""

import http.client
import os
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from replicate.storage.locations import place
from replicate.storage.s3 import PART_BYTES, client
from tests.clusters.servers import BUCKET
from tests.processes import wait_until

LOSE_THE_REPLY = object()


class Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        """The server's `quirk` may return a status and a code to answer with."""
        answer = self.server.quirk(self)
        if "Transfer-Encoding" in self.headers:  # as with a checksum trailer, which ends here
            answer, self.close_connection = (400, "InvalidArgument"), True
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if isinstance(answer, tuple):
            content = f"<Error><Code>{answer[1]}</Code></Error>".encode()
            return self.reply(answer[0], {"Content-Length": len(content)}, content)
        behind = http.client.HTTPConnection(self.server.behind)
        behind.request(self.command, self.path, body, dict(self.headers))
        found = behind.getresponse()
        content = found.read()
        if answer is LOSE_THE_REPLY:
            self.close_connection = True
            return None
        headers = {name: value for name, value in found.getheaders() if name != "Transfer-Encoding"}
        headers.setdefault("Content-Length", len(content))
        return self.reply(found.status, headers | (answer or {}), content)

    def reply(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = serve


@pytest.fixture
def server_that(s3, monkeypatch):
    @contextmanager
    def serve(quirk, certificate=None):
        with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
            server.quirk, server.behind = quirk, urlsplit(s3.variables["AWS_ENDPOINT_URL"]).netloc
            if certificate:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(certificate)
                server.socket = context.wrap_socket(server.socket, server_side=True)
            scheme = "https" if certificate else "http"
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"{scheme}://127.0.0.1:{server.server_port}")
            client.cache_clear()
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()

    monkeypatch.setattr("replicate.storage.lease.RENEW_SECONDS", 0.2)
    monkeypatch.setattr("replicate.storage.lease.POLL_SECONDS", 0.1)
    return serve


def ceph(request):
    return (412, "PreconditionFailed") if request.headers.get("If-Match", "")[:1] == '"' else None


def backblaze(request):
    is_conditional = "If-Match" in request.headers or "If-None-Match" in request.headers
    return (501, "NotImplemented") if is_conditional else None


@pytest.mark.parametrize("quirk", [ceph, backblaze])
def test_without_working_conditions_a_lock_is_taken_over_renewed_and_released(
    replicate, study, s3, computed, server_that, monkeypatch, quirk
):
    store, key = f"s3://lab/{quirk.__name__}", f"{quirk.__name__}/own/.lock"
    monkeypatch.setattr("replicate.storage.lease.EXPIRY_SECONDS", 3)
    s3.client.put_object(Bucket=BUCKET, Key=key, Body=b"elsewhere 1 x")
    with server_that(quirk):
        status, printed = replicate("run", "own.toml", "--store", store)
        assert (status, "Waiting for the command" in printed) == (0, True)
        study.assert_whole(store)
        with (lock := place(f"s3://lab/{key}")).lock(pytest.fail):
            first = s3.read(key)
            wait_until(lambda: s3.read(key) != first)
            assert lock.is_locked()
    assert key not in s3.keys(quirk.__name__)


def test_a_holder_keeps_its_lock_when_the_replies_to_a_renewal_are_lost(s3, server_that):
    puts = []

    def lose_two_replies(request):
        puts.extend([request.path] if request.command == "PUT" else [])
        return LOSE_THE_REPLY if request.command == "PUT" and len(puts) in (2, 3) else None

    with server_that(lose_two_replies), place("s3://lab/lossy/.lock").lock(pytest.fail):
        wait_until(lambda: len(puts) > 6, seconds=30)
    assert s3.keys("lossy") == []


def test_a_lock_expires_on_a_server_whose_clock_stands_still(s3, server_that, monkeypatch):
    monkeypatch.setattr("replicate.storage.lease.EXPIRY_SECONDS", 1)
    s3.client.put_object(Bucket=BUCKET, Key="frozen/.lock", Body=b"elsewhere 1 x")
    waits = []
    with (
        server_that(lambda request: {"Date": "Thu, 01 Jan 2015 00:00:00 GMT"}),
        place("s3://lab/frozen/.lock").lock(lambda: waits.append(time.monotonic())),
    ):
        assert (len(waits), b"elsewhere" in s3.read("frozen/.lock")) == (1, False)


def test_a_labs_own_certificate_is_named_and_its_server_gets_no_checksum_trailer(
    replicate, study, computed, server_that, monkeypatch
):
    pem = Path("lab.pem").absolute()
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab"
    request += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    with server_that(lambda request: None, pem):
        status, printed = replicate("run", "own.toml", "--store", "s3://lab/tls")
        assert (status, "is not trusted" in printed, "AWS_CA_BUNDLE" in printed) == (2, True, True)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(pem))
        client.cache_clear()
        assert replicate("run", "own.toml", "--store", "s3://lab/tls")[0] == 0
        study.assert_whole("s3://lab/tls")


def test_a_file_too_large_for_one_request_goes_up_and_down_in_parts(replicate, server_that):
    ranges, content = [], os.urandom(2 * PART_BYTES + 5)

    def limit_requests(request):
        ranges.extend(request.headers.get_all("Range", []))
        is_large = int(request.headers.get("Content-Length", 0)) > PART_BYTES
        return (400, "EntityTooLarge") if is_large else None

    with server_that(limit_requests):
        (file := place("s3://lab/large/data.bin")).write(content)
        assert file.read() == content
        assert file.local_file().read_bytes() == content
    assert len(ranges) == 6


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [
        (403, "RequestTimeTooSkewed", "clock is too far"),
        (403, "InvalidObjectState", "archived"),
        (403, "QuotaExceeded", "quota"),
        (403, "UserSuspended", "403 UserSuspended"),
    ],
)
def test_an_error_names_its_cause(replicate, study, server_that, status, code, cause):
    with server_that(lambda request: (status, code)):
        found, printed = replicate("run", "own.toml", "--data", "s3://lab/data.txt")
    assert (found, cause in printed, "denied" in printed) == (2, True, False)


@pytest.mark.parametrize("answer", [(400, "RequestTimeout"), (409, "OperationAborted")])
def test_an_error_that_passes_is_waited_out(replicate, study, computed, server_that, answer):
    answers = iter([answer] * 3)

    def fail_at_first(request):
        return (
            next(answers, None)
            if request.command == "PUT" and "runs.parquet" in request.path
            else None
        )

    with server_that(fail_at_first):
        assert replicate("run", "own.toml", "--store", f"s3://lab/{answer[1]}")[0] == 0
    study.assert_whole(f"s3://lab/{answer[1]}")
    assert next(answers, None) is None
