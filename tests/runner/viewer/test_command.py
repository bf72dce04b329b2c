"""What `proveout view` refuses, and what it does to a folder."""

import re
import shutil
import socket
from urllib.parse import urljoin, urlsplit

import psutil
import pytest

from tests.support.project import Project
from tests.support.viewing import fetch, viewer


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    source = "import proveout\n@proveout.evaluation\nasync def hi(t): (await t.send('hi')).succeeded()"
    project.write("evals/a.py", source)
    project.write(
        "experiments/x.py", "import proveout\nexperiment = proveout.Experiment(agent=lambda m, c: m)"
    )
    project.locator = project.run().attempt("a/hi")["locator"]
    with viewer(project) as project.url:
        project.port = urlsplit(project.url).port
        project.viewer = psutil.Process(project.started[-1].pid)
        yield project
    project.close()


def test_it_listens_on_loopback_alone(stored):
    listening = [one.laddr for one in stored.viewer.net_connections() if one.status == psutil.CONN_LISTEN]

    assert listening == [("127.0.0.1", stored.port)]


def test_nothing_is_served_without_the_token_of_the_printed_link(stored):
    origin, token = f"http://127.0.0.1:{stored.port}", urlsplit(stored.url).path.strip("/")
    targets = ["/", "/pulse", "/assets/viewer.js", f"/attempt?id={stored.locator}", "/patch", "/nothing"]
    near = ["", f"/{token[:-1]}", f"/{token}0", f"/{token.upper()}x", "/" + "0" * len(token), f"/x/{token}"]

    for folder in near:
        for target in targets:
            status, _, body = fetch(origin + folder, target, Cookie=f"token={token}")
            assert (status, b"the whole link that `proveout view` printed" in body) == (403, True)
    with viewer(stored) as other:
        assert fetch(origin + urlsplit(other).path)[0] == 403


@pytest.mark.parametrize("target", ["/", "/history", "/no/such/page"])
def test_every_link_keeps_the_token_and_no_other_site_learns_it(stored, target):
    _, headers, body = fetch(stored.url, target)
    links = re.findall(r'(?:href|src)="([^"]*)"', body.decode())

    assert len(links) > 5
    assert all(urljoin(stored.url + target[1:], link).startswith(stored.url) for link in links)
    assert (headers["Set-Cookie"], headers["Referrer-Policy"]) == (None, "no-referrer")


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:7683"])
def test_a_loopback_name_is_served_at_any_port(stored, host):
    status, headers, body = fetch(stored.url, Host=host)

    assert status == 200
    assert b"a/hi" in body
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")


@pytest.mark.parametrize("host", ["", "example.com", "localhost.example.com", "127.0.0.1:80@example.com"])
def test_any_other_host_header_is_refused(stored, host):
    for target in ("/", "/pulse", f"/attempt?id={stored.locator}"):
        status, _, body = fetch(stored.url, target, Host=host)

        assert (status, body) == (403, b"The viewer answers only as localhost or 127.0.0.1.\n")


@pytest.mark.parametrize(
    ("target", "status", "said"),
    [
        ("/nothing", 404, "no such page"),
        ("/assets/../pages.py", 404, "no such page"),
        ("/attempt?id=%3Cb%3E", 404, "no attempt @&lt;b&gt;"),
        ("/attempt", 404, "attempt-not-found"),
        ("/patch?id=%00%ff", 404, "attempt-not-found"),
        ("/run?id=1", 404, "no such run"),
        ("/eval?id=a", 404, "no results for this eval"),
        ("/compare?a=x&b=y", 404, "This page cannot be shown"),
        ("/compare", 200, "nothing to compare"),
        ("/?page=-1&show=%27&exp=y", 200, "a/hi"),
        ("/?page=999999999", 200, "No eval matches"),
        ("/?q=%22%3E%3Cb%3E", 200, 'value="&#34;&gt;&lt;b&gt;"'),
    ],
)
def test_an_odd_address_gets_a_page_that_explains(stored, target, status, said):
    answer = fetch(stored.url, target)

    assert answer[0] == status
    assert said in answer[2].decode()


def test_it_only_reads_and_outlives_what_is_not_http(stored):
    with socket.create_connection(("127.0.0.1", stored.port)) as client:
        client.sendall(b"hello\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 400")

    assert fetch(stored.url, method="POST")[0] == 405
    assert fetch(stored.url, method="HEAD")[::2] == (200, b"")


def test_an_attempt_whose_source_is_lost_says_so_and_shows_the_rest(stored):
    blobs = stored.root / ".proveout" / "blobs"
    moved = blobs.rename(blobs.with_name("moved"))
    try:
        status, _, body = fetch(stored.url, f"/attempt?id={stored.locator}")
    finally:
        moved.rename(blobs)

    assert status == 200
    assert b'class="notice failed"' in body
    assert b'id="transcript"' in body


def test_a_port_that_is_taken_is_named(stored):
    refused = stored.cli("view", "--port", str(stored.port))

    assert refused.code == 2
    assert f"Port {stored.port} cannot be opened" in refused.stderr


def test_writing_again_removes_stale_pages_and_no_other_file(stored, tmp_path):
    assert stored.cli("view", "--out", tmp_path, env={"PROVEOUT_LANG": "zh_Hans"}).code == 0
    page = tmp_path / "attempts" / f"{stored.locator[1:]}.html"
    assert "对话记录" in page.read_text("utf-8")
    copy = shutil.copy(page, page.with_name("kept.html"))

    assert stored.cli("view", "--out", tmp_path, "--results", tmp_path / "none").code == 0

    assert list(page.parent.iterdir()) == [copy]
    assert "There are no results yet" in (tmp_path / "index.html").read_text("utf-8")


def test_a_file_that_it_did_not_write_is_never_replaced(stored, tmp_path):
    (tmp_path / "index.html").write_text("mine")

    refused = stored.cli("view", "--out", tmp_path)

    assert refused.code == 2
    assert "index.html is in the way" in refused.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
