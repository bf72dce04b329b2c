import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from proveout_protos import guest_pb2 as pb
from proveout_protos.model_pb2 import TunnelFrame
from tests.support.guest_process import PATIENCE, WINDOW, Refused


@pytest.fixture
def tunnel(guest):
    call = guest.begin(open_tunnel=pb.Done())
    return call, ("127.0.0.1", call.next().tunnel_port)


def exchange(address, data):
    with socket.create_connection(address, PATIENCE) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: client.recv(1 << 16), b""))


def test_concurrent_connections_carry_their_own_bytes_both_ways(tunnel):
    call, address = tunnel
    requests = [random.Random(seed).randbytes(1_500_000) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(exchange, address, request) for request in requests]
        received, credit = {}, 0
        while credit < sum(map(len, requests)):
            frame = call.next()
            credit += frame.credit
            if frame.HasField("tunnel"):
                data = received.setdefault(frame.tunnel.connection, bytearray())
                data += frame.tunnel.data
                if frame.tunnel.end:
                    reply = TunnelFrame(connection=frame.tunnel.connection, data=bytes(data[::-1]), end=True)
                    call.send(tunnel=reply)
        assert [reply.result() for reply in replies] == [request[::-1] for request in requests]


def test_the_host_may_speak_first_and_gets_credit_for_a_client_that_left(tunnel):
    call, address = tunnel
    with socket.create_connection(address, PATIENCE) as client:
        number = call.next().tunnel.connection
        call.send(tunnel=TunnelFrame(connection=number, data=b"hello"))
        assert client.recv(5) == b"hello"
        assert call.next().credit == 5
    assert call.next().tunnel.end
    for connection in (number, number, 999):
        call.send(tunnel=TunnelFrame(connection=connection, data=b"late"))
        assert call.next().credit == 4


def test_a_client_is_held_back_without_credit(tunnel):
    call, address = tunnel
    with socket.create_connection(address, timeout=1) as client, pytest.raises(TimeoutError):
        client.sendall(bytes(64 << 20))
    call.send(cancel=pb.Done())
    assert sum(len(frame.tunnel.data) for frame in iter_without_credit(call)) <= WINDOW + (64 << 10)


def iter_without_credit(call):
    while not (frame := call.next(credit=False)).last:
        yield frame


def test_cancelling_closes_the_connections(tunnel):
    call, address = tunnel
    with socket.create_connection(address, PATIENCE) as client:
        call.next()
        call.send(cancel=pb.Done())
        assert call.next().last
        assert client.recv(1) == b""


def test_an_inherited_listener_serves_one_tunnel_at_a_time(launch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        guest = launch(flags=["--listener", str(listener.fileno())], pass_fds=[listener.fileno()])
        for _ in range(2):
            call = guest.begin(listen=pb.Listen())
            assert call.next().tunnel_port == listener.getsockname()[1]
            with pytest.raises(Refused):
                guest.begin(open_tunnel=pb.Done()).next()
            with socket.create_connection(listener.getsockname(), PATIENCE):
                assert call.next().tunnel.connection == 1
            call.send(cancel=pb.Done())
            call.rest()
