"""`pynvmlx view`, on ports that the tests choose."""

import http.client
import signal
import socket
import threading
from urllib.parse import urlsplit

import pytest
from support import children, pages

import pynvmlx
from pynvmlx._report.html import serving

DEMO = str(children.TESTS / "data/format-1/demo-h100.pnx")
PAGE = b"<p>private" * 100_000


def fetch(port, path, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read(), response.headers
    finally:
        connection.close()


@pytest.fixture(scope="module")
def server():
    with serving.listen(lambda: (PAGE, None), 0) as listening:
        thread = threading.Thread(target=listening.serve_forever, args=(0.01,))
        thread.start()
        yield listening
        listening.shutdown()
        thread.join()


def test_command_prints_the_address_serves_the_page_and_ends_at_ctrl_c():
    child = children.start(
        f"""
        import signal
        from pynvmlx._cli import main
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.exit(main(["view", {DEMO!r}, "--port", "0"]))
        """
    )
    try:
        address = urlsplit(child.stdout.readline().strip())
        status, body, _ = fetch(address.port, f"/?{address.query}")
    finally:
        child.send_signal(signal.SIGINT)
        errors = children.finish(child).stderr
    assert (address.hostname, status) == ("127.0.0.1", 200)
    assert pages.data_of(body)["tables"]["kernels"]["count"] == [1950, 1950]
    assert f"ssh -N -L {address.port}:127.0.0.1:{address.port} " in errors
    assert address.query not in errors


def test_it_listens_on_loopback_alone_with_a_new_long_token(server):
    assert server.socket.getsockname()[0] == "127.0.0.1"
    with serving.listen(PAGE, 0) as other:
        assert other.path != server.path
    assert len(server.path.partition("=")[2]) >= 32


def test_token_gives_the_page_and_is_not_passed_on(server):
    status, body, headers = fetch(server.port, server.path)
    assert (status, body) == (200, PAGE)
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")
    assert fetch(server.port, server.path, "HEAD")[:2] == (200, b"")


def test_nothing_else_is_served(server, capsys):
    token = server.path[1:]
    near = [
        server.path[:-1],
        server.path + "x",
        server.path.swapcase(),
        "/?token=",
        "/?token=%C3%A9",
    ]
    for path in "/", "/favicon.ico", f"/conftest.py{token}", f"/../README.md{token}", *near:
        status, body, _ = fetch(server.port, path)
        assert (status, b"private" in body, token.encode() in body) == (403, False, False), path
    assert fetch(server.port, server.path, "POST")[0] == 501
    assert capsys.readouterr().err == ""


def test_silent_client_and_one_that_hangs_up_hold_up_no_other(server, capsys):
    with socket.create_connection(("127.0.0.1", server.port)):
        with socket.create_connection(("127.0.0.1", server.port)) as hasty:
            hasty.sendall(f"GET {server.path} HTTP/1.0\r\n\r\n".encode())
        assert fetch(server.port, server.path)[1] == PAGE
    assert capsys.readouterr().err == ""


def test_usual_port_gives_way_but_a_chosen_one_is_an_error(server, monkeypatch):
    monkeypatch.setattr(serving, "DEFAULT_PORT", server.port)
    with serving.listen(PAGE, None) as other:
        assert other.port != server.port
    with pytest.raises(pynvmlx.Error, match=f"port {server.port}: .* --port"):
        serving.listen(PAGE, server.port)
    with serving.listen(PAGE, 0) as gone:
        monkeypatch.setattr(serving, "DEFAULT_PORT", gone.port)
    with serving.listen(PAGE, None) as usual:
        assert usual.port == gone.port


@pytest.mark.parametrize("port", ["-1", "65536", "http"])
def test_port_that_is_none_is_refused(port):
    assert "is not a port" in children.command("view", DEMO, f"--port={port}", status=2).stderr
