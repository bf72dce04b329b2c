"""On every provider, a sandbox reaches its model through the gateway, and holds nothing of the key."""

import pytest

from proveout.testing import HttpError, ModelServer
from tests.support.brokers import running_broker
from tests.support.gateways import KEY, KEY_VARIABLE, NOT_THE_CHECKOUT, open_gateway

# It keeps all that it is told, as an agent's transcript would.
ASK = """
import http.client, os, sys
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
for _ in range(2):
    connection.request("POST", "/v1/messages", b'{"stream": true}', {"x-api-key": os.environ["TOKEN"]})
    response = connection.getresponse()
    with open("transcript", "ab") as transcript:
        transcript.write(response.headers.as_bytes() + response.read())
    print(response.status)
"""
# Prints what it can read, so that the key need not be sent in to search for it.
DUMP = f"""
env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /proc/self/mountinfo 2>/dev/null
find . "$HOME" /tmp /run /var/tmp /dev/shm /etc /.proveout {NOT_THE_CHECKOUT} \
    -type f -exec cat {{}} + 2>/dev/null; true
"""


@pytest.fixture(scope="module")
async def broker(target):
    async with running_broker(target.environ | {KEY_VARIABLE: KEY}) as broker:
        yield broker


async def test_the_model_answers_with_networking_off_and_the_key_stays_outside(broker, target):
    script = [HttpError(400, f"Bad request for {KEY}", headers={"x-echo": KEY}), "Hello."]
    settings = target.settings() if target.name == "bare" else target.settings(network=False)
    with ModelServer(script, api_key=KEY) as server:
        async with broker.sandbox(settings) as sandbox, open_gateway(sandbox, server.base_url) as gateway:
            env = {"TOKEN": gateway.token}
            ran = await sandbox.run("python3", "-c", ASK, str(gateway.port), env=env)
            assert ran.stdout.split() == [b"400", b"200"], ran
            # A bare sandbox can read all that the host's user can, so only its own things are searched.
            dump = "env; cat transcript" if target.name == "bare" else DUMP
            held = (await sandbox.run("sh", "-c", dump, env=env)).stdout
    assert gateway.token.encode() in held and b"Bad request for [masked]" in held
    assert KEY.encode() not in held
    assert [exchange.usage.input for exchange in gateway.exchanges] == [0, 100]
