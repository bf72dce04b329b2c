"""What `harbor_tasks` makes of folders: the good, the oddly saved, the broken and the unsupported."""

import codecs
import os

import pytest

from proveout import harbor_tasks
from proveout._formats.harbor.reading import read_task
from proveout._formats.harbor.rewards import parse_rewards
from proveout._project.arguments import DeclarationError
from proveout._sdk.errors import AttemptError
from tests.support.harbor_tasks import steps, write_task

STEPS = steps("a", "b")
SAVED = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    (tmp_path / "evals").mkdir()
    monkeypatch.setattr("proveout._formats.cases.loading._root", tmp_path)


def refusal(*args, **options):
    with pytest.raises(DeclarationError) as raised:
        harbor_tasks(*args, **options)
    return str(raised.value)


def names(*args, **options):
    return [one.function.__name__ for one in harbor_tasks(*args, **options)]


def test_tasks_are_found_at_any_depth_and_chosen_by_name(tmp_path):
    for name in ("b", "a", "group/c", "a/tests/inner", ".hidden/d"):
        write_task(tmp_path / "tasks" / name, {})
    (tmp_path / "tasks/group/loop").symlink_to("..")
    assert names("tasks/") == ["a", "b", "group/c"]
    assert names("tasks/group/c") == ["c"]
    assert names("tasks", include=["group/*", "a"]) == ["a", "group/c"]
    assert names("tasks", exclude=["a"]) == ["b", "group/c"]
    assert "No task is called 'z'" in refusal("tasks", exclude=["z"])
    assert "leaves no task" in refusal("tasks", exclude=["*"])
    assert "no task.toml in or below missing" in refusal("missing")
    assert "min_reward" in refusal("tasks", min_reward=float("nan"))


def test_every_task_that_cannot_run_is_named_and_can_be_left_out(tmp_path):
    write_task(tmp_path / "tasks/good", {})
    write_task(tmp_path / "tasks/gpu", {"task.toml": "environment.gpus = 1"})
    write_task(tmp_path / "tasks/untested", {"tests/test.sh": None})
    assert refusal("tasks").splitlines() == [
        "2 of 3 Harbor tasks cannot be run. Mend them, or pass exclude=['gpu', 'untested'].",
        "gpu: environment.gpus is not supported.",
        "untested: It lacks tests/test.sh.",
    ]
    assert names("tasks", exclude=["gpu", "untested"]) == ["good"]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ('environment.os = "windows"', 'environment.os = "windows"'),
        ('environment.tpu = { type = "v4", topology = "2x2" }', "environment.tpu"),
        ('[[environment.mcp_servers]]\nname = "a"', "environment.mcp_servers"),
        ('environment.skills_dir = "/skills"', "environment.skills_dir"),
        ('environment.network_mode = "allowlist"', 'environment.network_mode = "allowlist"'),
        ('agent.allowed_hosts = ["a.example"]', "agent.allowed_hosts"),
        ('agent.network_mode = "no-network"', "agent.network_mode"),
        ('verifier.network_mode = "no-network"', "verifier.network_mode"),
        ("verifier.environment.gpus = 1", "verifier.environment.gpus"),
        ('[[verifier.collect]]\ncommand = "a"\nservice = "db"', 'verifier.collect[0].service = "db"'),
        ({"environment/docker-compose.yaml": ""}, "environment/docker-compose.yaml"),
        ({"trajectory.json": "{}"}, "trajectory.json"),
        ({"task.toml": None, "task.yaml": ""}, "task.yaml"),
        (STEPS | {"task.toml": 'steps = [{ name = "a", agent.user = "x" }, { name = "b" }]'}, "agent.user"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, given, named):
    write_task(tmp_path / "task", given if isinstance(given, dict) else {"task.toml": given})
    message = refusal("task")
    assert named in message
    assert "not supported" in message


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("[agent\n", "line 1"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("a = " + "9" * 5000, "not valid TOML", id="long number"),
        pytest.param("#" * (2**20 + 1), "task.toml is larger than the limit of 1 MiB", id="large"),
        ("```toml\n[agent]\n```\n", "task.toml:1: The data is inside a Markdown code fence"),
        ("[agent]\ntimeout_sec =\xa030\n", "task.toml:2: This line has a no-break"),
        ("agent = 3", "agent must be a table"),
        ('agent.timeout_sec = "soon"', "agent.timeout_sec must be a number"),
        ("verifier.timeout_sec = nan", "verifier.timeout_sec must be a number"),
        ("environment.cpus = 0", "environment.cpus must be a number above 0"),
        ('environment.memory = "2 gigs"', "environment.memory must be a size"),
        ('environment.workdir = "app"', "an absolute path"),
        ("verifier.env.A = 1", "verifier.env.A must be a string"),
        ("[environment.healthcheck]", "lacks environment.healthcheck.command"),
        ('steps = [{ name = "../a" }]', "steps[0].name"),
        (STEPS | {"task.toml": 'steps = [{ name = "a" }, { name = "A" }]'}, "steps[1].name"),
        ('steps = [{ name = "a" }]', "lacks steps/a/instruction.md"),
        ({"task.toml": None}, "lacks task.toml"),
        ({"instruction.md": "# canary\n\n"}, "instruction.md has no instruction"),
        ({"instruction.md": "a" * (2**20 + 1)}, "instruction.md is larger than the limit"),
        ({"instruction.md": "é\n".encode() + b"\xe9"}, "instruction.md:2: This line is not UTF-8"),
        ({"environment/Dockerfile": None}, "neither environment/Dockerfile nor a docker_image"),
        ({"tests/test.sh": b"#!/bin/bash\r\ntrue\r\n"}, "tests/test.sh cannot run on Linux"),
        ({"instruction.md": "Go to\nŁódź".encode("cp1250")}, "instruction.md:2: This line is not UTF-8"),
        ({"solution/solve.sh": "true".encode("utf-16")}, "solution/solve.sh cannot run on Linux"),
        ({"tests/.harborignore": "*.sh"}, "tests/test.sh is needed"),
        ({"tests/.harborignore": "a\\"}, ".harborignore cannot be read"),
    ],
)
def test_a_broken_task_is_refused_with_the_cause(tmp_path, given, said):
    write_task(tmp_path / "task", given if isinstance(given, dict) else {"task.toml": given})
    assert said in refusal("task")


ASKING = {
    "environment": 'environment.env.X = "${%s}"',
    "verifier": 'verifier.env.X = "${%s}"',
    "separate": 'verifier.environment.env.X = "${%s}"',
    "step": 'steps = [{ name = "a" }, { name = "b", verifier.env.X = "${%s}" }]',
    "separate-step": 'steps = [{ name = "a", verifier.environment.env.X = "${%s}" }, { name = "b" }]',
}


def write_asking(folder, place, asked):
    return write_task(folder, (STEPS if "step" in place else {}) | {"task.toml": ASKING[place] % asked})


@pytest.mark.parametrize("place", ASKING)
def test_a_task_gets_only_the_variables_that_are_passed(tmp_path, monkeypatch, place):
    monkeypatch.setenv("MINE", "the host's value")
    needs = write_asking(tmp_path / "needs", place, "MINE")
    prefers = write_asking(tmp_path / "prefers", place, "MINE:-the fallback")

    for folder in (needs, prefers):
        assert "['MINE']" in refusal(folder)
        assert names(folder, pass_env=["MINE"]) == [folder.name]
        assert "the host's value" in repr(read_task(folder, ("MINE",)))
        assert "the host's value" not in repr([read_task(folder), read_task(folder, ("OTHER",))])
    assert "['MINE']" in refusal(needs, pass_env=["OTHER", "MIN*", "mine"])
    assert names(prefers, pass_env=[]) == ["prefers"]
    assert "the fallback" in repr(read_task(prefers, ()))

    monkeypatch.delenv("MINE")
    assert names(prefers) == ["prefers"]
    assert "needs the variable MINE" in refusal(needs, pass_env="MINE")


def test_one_refusal_lists_all_that_the_tasks_ask_for(tmp_path):
    write_task(tmp_path / "tasks/quiet", {"task.toml": 'solution.env.X = "${FOR_THE_REFERENCE}"'})
    write_asking(tmp_path / "tasks/one", "step", "B")
    write_task(tmp_path / "tasks/two", {"task.toml": 'environment.env = { X = "${A}", Y = "${B}" }'})
    first, *rest = refusal("tasks").splitlines()
    assert "['A', 'B']" in first
    assert "pass_env=" in first
    assert rest == ["one: ['B']", "two: ['A', 'B']"]
    assert names("tasks", exclude=["one", "two"]) == ["quiet"]
    assert "pass_env must be a list of strings" in refusal("tasks", pass_env={"A": "1"})


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(write_task(tmp_path / "task", {"instruction.md": None}) / "instruction.md")
    assert "lacks instruction.md" in refusal("task")


def test_a_link_out_of_the_task_is_refused(tmp_path):
    (write_task(tmp_path / "task", {}) / "tests/common").symlink_to(tmp_path / "evals")
    assert "tests/common is a link that leads out" in refusal("task")


@pytest.mark.parametrize("form", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, form):
    texts = {
        "task.toml": '[task]\ndescription = "Café"\n[agent]\ntimeout_sec = 30\n',
        "instruction.md": "# Canary 1\n<!-- canary 2 -->\n\n# Café\n# canary\n",
    }
    task = read_task(write_task(tmp_path / "task", {name: SAVED[form](text) for name, text in texts.items()}))
    assert (task.description, task.steps[0].agent_timeout) == ("Café", 30)
    assert task.steps[0].instruction == "# Café\n# canary\n"


def test_a_step_takes_the_tasks_time_for_its_agent_but_not_for_its_tests(tmp_path):
    settings = """
        agent.timeout_sec = 10
        verifier.timeout_sec = 20
        steps = [{ name = "a" }, { name = "b", agent.timeout_sec = 1, verifier.timeout_sec = 2 }]
    """
    task = read_task(write_task(tmp_path / "task", STEPS | {"task.toml": settings}))
    assert [(step.agent_timeout, step.grading.timeout) for step in task.steps] == [(10, 600), (1, 2)]


def test_a_task_with_no_solution_has_no_reference(tmp_path):
    write_task(tmp_path / "tasks/solved", {})
    write_task(tmp_path / "tasks/unsolved", {"solution/solve.sh": None})
    assert [bool(one.reference) for one in harbor_tasks("tasks")] == [True, False]


@pytest.mark.parametrize("text", ["1", "1\r\n", " 1.0 \n\n", "\ufeff1\n", "1e0"])
def test_a_reward_reads_the_same_however_it_was_written(text):
    assert parse_rewards("reward.txt", text) == {"reward": 1}
    assert parse_rewards("reward.json", text.replace("1", '{"a": 1', 1) + "}") == {"a": 1}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        *(("reward.txt", text) for text in ("", "inf", "0,5", "1\n1", "pass", "1\0")),
        *(("reward.json", text) for text in ("", "1", "[1]", '{"a": "1"}', '{"a": {}}', '{"a": 1e999}')),
        pytest.param("reward.json", "[" * 60_000, id="deep"),
        pytest.param("reward.json", '{"a": ' + "9" * 400 + "}", id="beyond a float"),
        pytest.param("reward.txt", "1" + " " * 2**16, id="large"),
    ],
)
def test_a_malformed_reward_is_an_error_and_not_a_zero(file, text):
    with pytest.raises(AttemptError, match=file) as raised:
        parse_rewards(file, text)
    assert raised.value.code == "reward-unreadable"
