"""Task folders in Harbor's format, each with the rewards of its solution and of doing nothing."""

import textwrap
from dataclasses import dataclass

DEBIAN = "proveout-test/debian:1"
FROM = f"FROM {DEBIAN}\n"
APP = FROM + "WORKDIR /app\n"
USERS = (
    FROM + "RUN useradd -m ann && useradd -m bob && useradd -m cy && install -d -o ann /app\nWORKDIR /app\n"
)


def script(body):
    return "#!/bin/bash\n" + textwrap.dedent(body).strip() + "\n"


def facts(**conditions):
    """A test.sh that gives a reward of 1 or 0 for each condition."""
    fields = ", ".join(f'\\"{name}\\": $(holds {name})' for name in conditions)
    functions = "".join(f"{name}() {{ {condition}; }}\n" for name, condition in conditions.items())
    holds = 'holds() { if "$1" >&2; then echo 1; else echo 0; fi; }\n'
    return f'#!/bin/bash\n{functions}{holds}echo "{{{fields}}}" > /logs/verifier/reward.json\n'


def write_task(folder, files):
    """None leaves a usual file out."""
    usual = {
        "task.toml": "",
        "instruction.md": "Make the file done.\n",
        "environment/Dockerfile": APP,
        "solution/solve.sh": script("touch done"),
        "tests/test.sh": script("if [ -e done ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"),
    }
    for name, text in (usual | files).items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return folder


def write_project(project, tasks):
    """The evals tb/NAME, and an experiment whose agent does nothing."""
    for name, files in tasks.items():
        write_task(project.root / "tasks" / name, files)
    project.write(
        "evals/tb.py",
        """
        from proveout import harbor_tasks

        evals = harbor_tasks("tasks/", pass_env=["HARBOR_TEST_VALUE"])
        """,
    )
    project.write(
        "experiments/x.py",
        """
        from proveout import Experiment
        from proveout.sandboxes import docker

        experiment = Experiment(agent=lambda message: "No.", sandbox=docker())
        """,
    )


@dataclass
class Task:
    files: dict
    # Rewards by name, or else the code of proveout's error where Harbor has no reward.
    oracle: dict | str
    nop: dict | str


def ones(*names):
    return dict.fromkeys(names, 1)


def with_facts(files, **conditions):
    """The task is to make the file done. The other conditions hold whatever the agent does."""
    files = files | {"tests/test.sh": facts(reward="[ -e done ]", **conditions)}
    return Task(files, ones("reward", *conditions), ones(*conditions) | {"reward": 0})


def writes(body, outcome):
    return Task({"tests/test.sh": script(f"cd /logs/verifier; {body}")}, outcome, outcome)


def steps(*names, **files):
    """Each step is to make a file of its own name."""
    made = {"instruction.md": None, "solution/solve.sh": None, "tests/test.sh": None}
    for name in names:
        made[f"steps/{name}/instruction.md"] = f"Make the file {name}.\n"
        made[f"steps/{name}/solution/solve.sh"] = script(f"touch {name}")
        made[f"steps/{name}/tests/test.sh"] = facts(reward=f"[ -e {name} ]", **files.get(name, {}))
    return made


_CGROUP = "cat /sys/fs/cgroup/{} /sys/fs/cgroup/{} 2> /dev/null | grep -q '^{}'"

TASKS = {
    "plain": Task({}, {"reward": 1}, {"reward": 0}),
    "settings": with_facts(
        {
            "task.toml": """
                version = "1.0"
                [task]
                name = "tests/settings"
                [metadata]
                difficulty = "easy"
                [agent]
                user = "ann"
                timeout_sec = 60
                [verifier]
                user = "bob"
                env = { FOR_TESTS = "${HARBOR_TEST_VALUE}", BOTH = "tests" }
                [[verifier.collect]]
                command = "whoami > /tmp/collected"
                [solution]
                env = { FOR_SOLUTION = "${HARBOR_TEST_UNSET:-done}" }
                [environment]
                cpus = 0.5
                memory = "256M"
                storage = "10G"
                env = { BOTH = "all", FOR_ALL = "a b" }
                [environment.healthcheck]
                command = "test -e /tmp/started"
                interval_sec = 0.1
                retries = 100
            """,
            "environment/Dockerfile": USERS
            + 'COPY . /built\nENTRYPOINT ["bash", "/built/entry.sh"]\nUSER cy\n',
            "environment/entry.sh": 'whoami > /tmp/started; exec "$@"\n',
            "environment/.env": "KEPT=1\n",
            "solution/solve.sh": script(
                '[ "$(whoami)" = ann ] && [ ! -e /tests ] && touch "$FOR_SOLUTION"; exit 3'
            ),
            "tests/.harborignore": "*.skip\n!kept.skip\n",
            "tests/data/left.skip": "",
            "tests/data/kept.skip": "",
        },
        user='[ "$(whoami)" = bob ] && [ "$HOME" = /home/bob ]',
        env='[ "$FOR_TESTS $BOTH $FOR_ALL $FOR_SOLUTION" = "from the host tests a b " ]',
        entrypoint='[ "$(cat /tmp/started)" = cy ]',
        collected='[ "$(cat /tmp/collected)" = cy ]',
        context="[ -e /built/.env ]",
        ignored='[ "$(ls -A /tests/data)" = kept.skip ] && [ ! -e /tests/.harborignore ]',
        memory=_CGROUP.format("memory.max", "memory/memory.limit_in_bytes", 256 * 2**20),
        cpus=_CGROUP.format("cpu.max", "cpu/cpu.cfs_quota_us", 50000),
    ),
    "steps": Task(
        steps(
            "one",
            "two",
            "three",
            one={"common": "[ -e /tests/common ]"},
            two={"fresh": "[ ! -e /tests/first ] && [ -e prepared ] && [ $STEP = two ]"},
        )
        | {
            "task.toml": """
                [verifier.env]
                STEP = "any"
                [[steps]]
                name = "one"
                [[steps]]
                name = "two"
                min_reward = { reward = 0.5 }
                verifier.env.STEP = "two"
                healthcheck.command = "test -e prepared"
                [[steps]]
                name = "three"
            """,
            "tests/common": "",
            "steps/one/tests/first": "",
            "steps/two/workdir/setup.sh": script("""
                [ -z "$(find /tests /logs/verifier -mindepth 1)" ] && touch prepared
            """),
        },
        {"reward": 1, "common": 1 / 3, "fresh": 1 / 3},
        {"reward": 0, "common": 1 / 2, "fresh": 1 / 2},
    ),
    "separate": Task(
        {
            "task.toml": """
                artifacts = ["/app/done", "/app/absent", { source = "/app/out", exclude = ["*.log"] }]
                [verifier.environment]
                env = { OWN = "yes" }
            """,
            "solution/solve.sh": script("""
                mkdir -p out/deep; touch done other out/deep/kept out/deep/left.log /logs/artifacts/note
            """),
            "tests/Dockerfile": APP + "COPY . /tests/\n",
            "tests/test.sh": facts(
                reward="[ -e done ] && [ -e /logs/artifacts/note ] && [ -e out/deep/kept ]",
                apart="[ ! -e other ] && [ ! -e out/deep/left.log ] && [ $OWN = yes ]",
            ),
        },
        {"reward": 1, "apart": 1},
        {"reward": 0, "apart": 1},
    ),
    "no-reward": writes("echo the tests broke; exit 1", "reward-missing"),
    "image": with_facts(
        {
            "task.toml": f'[environment]\ndocker_image = "{DEBIAN}"\nworkdir = "/opt"\n',
            "environment/Dockerfile": None,
            "environment/data/given": "",
        },
        copied="[ -e /opt/data/given ] && [ $PWD = /opt ]",
    ),
    "image-wins": with_facts(
        {
            "task.toml": f'[environment]\ndocker_image = "{DEBIAN}"\n',
            "environment/Dockerfile": APP + "RUN false\n",
        },
        root="[ $PWD = / ] && [ ! -e Dockerfile ]",
    ),
    "image-user": with_facts(
        {"task.toml": '[agent]\nuser = "ann"\n', "environment/Dockerfile": USERS},
        tests_as_root="[ $UID = 0 ] && [ -O /tests/test.sh ]",
    ),
    "image-healthcheck": with_facts(
        {
            "environment/Dockerfile": APP
            + 'ENTRYPOINT ["sh", "-c", "(sleep 2; touch /up) & exec \\"$@\\"", "-"]\n'
            + "HEALTHCHECK --interval=1s --retries=30 CMD test -e /up\n"
        },
        waited="[ -e /up ]",
    ),
    "server": Task(
        {
            "solution/solve.sh": script("sleep 600 > /dev/null 2>&1 & echo $! > pid"),
            "tests/test.sh": facts(reward="kill -0 $(cat pid)"),
        },
        {"reward": 1},
        {"reward": 0},
    ),
    "slow-agent": Task(
        {
            "task.toml": "[agent]\ntimeout_sec = 12\n",
            "solution/solve.sh": script("touch done; sleep 600; rm done"),
        },
        {"reward": 1},
        {"reward": 0},
    ),
    "slow-tests": Task(
        {
            "task.toml": "[verifier]\ntimeout_sec = 2\n",
            "tests/test.sh": script("echo 1 > /logs/verifier/reward.txt; sleep 600"),
        },
        "tests-timed-out",
        "tests-timed-out",
    ),
    "planted-reward": Task(
        {
            "solution/solve.sh": script("""echo '{"reward": 1}' > /logs/verifier/reward.json"""),
            "tests/test.sh": script("echo 0.25 > /logs/verifier/reward.txt; exit 1"),
        },
        {"reward": 0.25},
        {"reward": 0.25},
    ),
    "json-wins": writes(
        """echo 0 > reward.txt; echo '{"a": 1, "b": 0.5}' > reward.json""", {"a": 1, "b": 0.5}
    ),
    "beyond-one": writes("""echo '{"reward": 2.5, "loss": -3}' > reward.json""", {"reward": 2.5, "loss": -3}),
    "empty-reward": writes("touch reward.txt", "reward-unreadable"),
    "nan-reward": writes("echo nan > reward.txt", "reward-unreadable"),
    "unhealthy": Task(
        {"task.toml": '[environment.healthcheck]\ncommand = "false"\ninterval_sec = 0\n'},
        "task-unhealthy",
        "task-unhealthy",
    ),
    "final-step": Task(
        steps("one", "two", one={"early": "true"})
        | {"task.toml": 'multi_step_reward_strategy = "final"\nsteps = [{ name = "one" }, { name = "two" }]'},
        {"reward": 1},
        {"reward": 0},
    ),
    "separate-same-image": with_facts(
        {
            "task.toml": 'artifacts = ["/app"]\n[verifier]\nenvironment_mode = "separate"\n',
            "solution/solve.sh": script("touch done /outside; rm old"),
            "environment/Dockerfile": APP + "RUN touch old\n",
        },
        apart="[ ! -e /outside ] && { [ -e done ] && [ ! -e old ] || [ ! -e done ]; }",
    ),
}
