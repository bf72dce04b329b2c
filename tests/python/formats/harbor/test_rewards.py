"""The same task folders, in proveout and in the real Harbor. Both must give what `TASKS` says."""

import os

import pytest

from tests.support.docker_images import debian_image
from tests.support.harbor_tasks import TASKS, write_project
from tests.support.reading import ReadProject
from tests.support.real_harbor import run_harbor

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]

HOST = {"HARBOR_TEST_VALUE": "from the host"}
# A container costs processor time, and most of all in Harbor. So some tasks run only when asked for.
if os.environ.get("HARBOR_ALL_TASKS"):
    OURS = list(TASKS)
    THEIRS = {"oracle": OURS, "nop": OURS}
else:
    OURS = ["settings", "steps", "separate", "image", "no-reward", "slow-agent", "slow-tests"]
    OURS += ["planted-reward", "json-wins", "beyond-one", "unhealthy"]
    THEIRS = {"oracle": ["settings", "steps", "separate"], "nop": ["steps"]}
PROBES = {"oracle": "reference", "nop": "idle"}


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    """The evidence of each task's attempts, by the task and the probe."""
    debian_image()
    project = ReadProject(tmp_path_factory.mktemp("tasks"))
    write_project(project, {name: TASKS[name].files for name in OURS})
    flags = ["--probe=reference", "--probe=idle", "--runs=1", "--max-concurrency=4", "--json"]
    checked = project.cli("check", *flags, env=HOST)
    assert len(checked.attempts) == 2 * len(OURS), checked
    exported = project.cli("export", *(line["locator"] for line in checked.attempts), "--evidence")
    assert exported.code == 0, exported
    return {(line["eval"].removeprefix("tb/"), line["probe"]): line for line in exported.lines}


def outcome(attempt):
    if attempt["error"]:
        return attempt["error"]["code"]
    return {check["name"]: float(check["seen"]) for check in attempt["checks"] if not check["groups"]}


@pytest.mark.parametrize("agent", PROBES)
@pytest.mark.parametrize("name", OURS)
def test_proveout_gives_the_rewards(probed, name, agent):
    attempt = probed[name, PROBES[agent]]
    assert outcome(attempt) == pytest.approx(getattr(TASKS[name], agent)), attempt


@pytest.mark.parametrize("agent", PROBES)
def test_harbor_gives_the_same_rewards(probed, agent, project, tmp_path):
    write_project(project, {name: TASKS[name].files for name in THEIRS[agent]})
    theirs = run_harbor(project.root / "tasks", agent, tmp_path, HOST)
    ours = {name: outcome(probed[name, PROBES[agent]]) for name in THEIRS[agent]}
    assert theirs == {
        name: None if isinstance(one, str) else pytest.approx(one) for name, one in ours.items()
    }


@pytest.mark.parametrize(
    ("name", "probe", "verdict"),
    [
        ("settings", "reference", "passed"),
        ("settings", "idle", "failed"),
        ("planted-reward", "reference", "failed"),
        ("beyond-one", "idle", "passed"),
        ("json-wins", "idle", "failed"),
        ("steps", "reference", "passed"),
        ("slow-agent", "reference", "passed"),
        ("no-reward", "idle", "errored"),
    ],
)
def test_a_reward_of_one_passes(probed, name, probe, verdict):
    assert probed[name, probe]["verdict"] == verdict


def test_a_fraction_of_a_reward_is_the_score(probed):
    assert probed["planted-reward", "idle"]["score"] == 0.25


def test_a_missing_reward_comes_with_what_the_tests_said(probed):
    assert "the tests broke" in probed["no-reward", "idle"]["error"]["message"]


def test_a_step_that_falls_short_is_the_last(probed):
    attempt = probed["steps", "idle"]
    assert len(attempt["turns"]) == 2
    assert ("min_reward", ["two"]) in [(check["name"], check["groups"]) for check in attempt["checks"]]
