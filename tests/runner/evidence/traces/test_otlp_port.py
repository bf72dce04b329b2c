import socket
import struct
import threading

import pytest

from proveout._worker.running.otlp_port import OtlpPort
from proveout_core import MAX_OTLP_PAYLOAD
from proveout_protos.model_pb2 import TunnelFrame
from tests.support.project import wait_until


@pytest.fixture
def sent():
    """The size of each frame that the port has sent, and whether it was an end."""
    return []


@pytest.fixture
def port(sent):
    port = OtlpPort(lambda frame: sent.append((len(frame.data), frame.end)))
    yield port
    port.close()


@pytest.fixture
def client(port):
    with socket.create_connection(port.url.removeprefix("http://").split(":"), timeout=60) as client:
        yield client


def test_an_upload_is_held_back_while_the_receiver_is_behind_and_dropped_once_refused(port, client, sent):
    def forwarded():
        return sum(size for size, _ in sent)

    upload = threading.Thread(target=client.sendall, args=[bytes(4 * MAX_OTLP_PAYLOAD)])
    upload.start()
    wait_until(lambda: forwarded() > 1.5 * MAX_OTLP_PAYLOAD)
    upload.join(0.3)
    port.feed(TunnelFrame(connection=1, data=b"refused", end=True))
    upload.join()
    assert client.makefile("rb").read() == b"refused"
    assert forwarded() < 1.6 * MAX_OTLP_PAYLOAD


def test_a_client_that_resets_is_ended_once(port, client, sent):
    client.sendall(b"part")
    wait_until(lambda: sent)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    wait_until(lambda: len(sent) > 1)
    port.feed(TunnelFrame(connection=1, data=b"too late", end=True))
    assert sent == [(4, False), (0, True)]


def test_a_client_that_never_reads_is_disconnected(port, client, sent):
    client.sendall(b"request")
    wait_until(lambda: sent)
    port.feed(TunnelFrame(connection=1, data=bytes(32 * 2**20)))
    assert wait_until(lambda: sent[1:]) == [(0, True)]
