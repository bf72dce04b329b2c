"""A service that is given no token takes its user's own, which that user's commands carry."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from proveout_common.rpc.faults import Fault
from proveout_common.rpc.peer import find_peer
from proveout_common.serving.process import read_settings
from tests.support.served import TOKEN, Served

CALLS = {"runner": "Runner/ListRuns", "sandbox": "Sandbox/ListSandboxes", "judge": "Judge/Precheck"}


@pytest.fixture
def home(tmp_path):
    return {"HOME": str(tmp_path)}


@pytest.fixture
def file(tmp_path):
    return tmp_path / ".local/state/proveout/token"


@pytest.mark.smoke
def test_services_on_loopback_serve_their_owner_and_nobody_else(project, tmp_path, home, file):
    project.write(
        "evals/e.py",
        """
        from proveout import evaluation

        @evaluation
        async def hi(t):
            await t.send("hi")
            t.succeeded()
        """,
    )
    project.write(
        "experiments/x.py", "import proveout\nexperiment = proveout.Experiment(agent=lambda message: message)"
    )
    with contextlib.ExitStack() as exits:
        served = [exits.enter_context(Served(name, tmp_path, PROVEOUT_TOKEN="", **home)) for name in CALLS]
        for one in served:
            with grpc.insecure_channel(one.address) as channel, pytest.raises(grpc.RpcError) as refused:
                channel.unary_unary(f"/proveout.v1.{CALLS[one.service]}")(b"")
            assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED
            assert "~/.local/state/proveout/token" in refused.value.details()
        address = {"PROVEOUT_RUNNER_ADDRESS": served[0].address}

        assert project.run(env=address | home).verdicts == {"e/hi": "passed"}
        stranger = project.cli("show", env=address | {"HOME": str(tmp_path / "stranger")})

        assert (stranger.code, "Set PROVEOUT_TOKEN" in stranger.stderr) == (2, True)
        assert all(file.read_text().strip() not in one.log_text for one in served)


def test_those_that_start_together_agree_on_one_private_file(home, file):
    with ThreadPoolExecutor(8) as pool:
        tokens = set(pool.map(lambda _: read_settings("judge", home).tokens[0], range(8)))

    assert tokens == {file.read_text().strip()}
    assert list(file.parent.iterdir()) == [file]
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)


def test_it_is_sent_to_loopback_alone(home):
    (own,) = read_settings("sandbox", home).tokens

    for address in ("127.0.0.1:1", "localhost:1", "grpcs://[::1]:1", "127.0.0.2:1, 127.0.0.3:1"):
        assert find_peer("sandbox", home, address).token == own
    for address in ("192.0.2.1:1", "localhost.test:1", "127.0.0.1:1, broker.test:1"):
        assert find_peer("sandbox", home, address).token == ""


def test_a_token_that_is_set_takes_its_place(home, file):
    environ = home | {"PROVEOUT_TOKEN": TOKEN}

    assert (
        read_settings("judge", environ).tokens
        == [find_peer("judge", environ, "127.0.0.1:1").token]
        == [TOKEN]
    )
    assert not file.exists()


@pytest.mark.parametrize(
    ("content", "mode"), [(TOKEN, 0o644), (TOKEN, 0o620), ("", 0o600), ("é" * 20, 0o600)]
)
def test_a_file_that_is_open_to_others_or_damaged_is_refused(home, file, content, mode):
    file.parent.mkdir(parents=True)
    file.write_text(content)
    file.chmod(mode)

    with pytest.raises(Fault, match="Delete it"):
        read_settings("judge", home)


def test_a_service_with_nowhere_to_keep_it_does_not_start(tmp_path):
    (tmp_path / "state").touch()

    with pytest.raises(Fault, match="Set PROVEOUT_TOKEN"):
        read_settings("judge", {"XDG_STATE_HOME": str(tmp_path / "state")})
