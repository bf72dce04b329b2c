"""The runner's end of a tunnel."""

import asyncio

from proveout_protos.guest_pb2 import Exec
from proveout_protos.model_pb2 import SandboxSettings, TunnelFrame
from proveout_protos.sandbox_pb2 import OpenRequest
from proveout_runner.broker.sandbox import Sandbox
from proveout_runner.broker.services import EmbeddedBroker

# Together far more than the sockets, the guest and gRPC hold.
REPLIES, REPLY = 400, bytes(128 * 1024)


def ignore(*_):
    pass


async def test_nothing_more_is_taken_from_a_client_that_does_not_read_until_it_does(broker):
    sandbox, heard, arrived = Sandbox(EmbeddedBroker(broker.stub), ignore), [], asyncio.Event()

    def on_frame(frame, reply):
        if frame.data:
            heard.append(frame.data)
            arrived.set()
        for _ in range(REPLIES if frame.data == b"first" else 0):
            reply(TunnelFrame(connection=frame.connection, data=REPLY))

    await sandbox.open(
        OpenRequest(settings=SandboxSettings(provider="local", allow_unisolated=True)), ignore, ignore
    )
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", await sandbox.tunnel(on_frame))
        writer.write(b"first")
        await arrived.wait()
        arrived.clear()
        writer.write(b"second")
        for _ in range(10):
            await reader.readexactly(len(REPLY))
            # A round trip through the guest, in which the second write could overtake.
            await sandbox.run(Exec(argv=["true"]), ignore)
        assert heard == [b"first"]
        for _ in range(REPLIES - 10):
            await reader.readexactly(len(REPLY))
        await arrived.wait()
        assert heard == [b"first", b"second"]
        writer.close()
    finally:
        await sandbox.destroy()
        sandbox.hang_up()
