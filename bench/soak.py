"""One long run in local and Docker sandboxes, while its workers, sandboxes and judge are killed at random.

It fails if a verdict is wrong, if what the run holds keeps growing, if anything is left afterwards,
or if it never found one of the things that it is to kill.
"""

import argparse
import contextlib
import json
import random
import re
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import docker
import psutil
from measuring import CHECKOUT

sys.path.insert(0, str(CHECKOUT))

from proveout_sandbox.providers.docker.names import SANDBOX_LABEL
from tests.support.docker_images import busybox_image, engine
from tests.support.judge_server import JudgeServer, verdict
from tests.support.leftovers import leftovers
from tests.support.project import Project, wait_until
from tests.support.served import TOKEN, Served

WIDTH = 3
SECONDS_BETWEEN_KILLS = 6
VICTIMS = ("worker", "guest", "container", "judge")
# How far the median of the last third may be above that of the second. The first third is warm-up.
SLACK = {"descriptors": 8, "threads": 8, "processes": 8, "containers": 2, "MiB": 16}

# The agent writes a wrong note in every third case, and the judge dislikes every fifth.
EVALS = """
from proveout import evaluation
from proveout.expect import equals

@evaluation(cases=[{{"n": n}} for n in range({cases})])
async def note(t, case):
    await t.send(str(case["n"]))
    t.check((await t.sandbox.run(["sh", "-c", "sleep 0.3; cat note"])).stdout, equals(str(case["n"])))
    t.judge.closed_qa("Is it polite?").at_least(0.5)
"""

EXPERIMENT = """
import asyncio
from proveout import Experiment
from proveout.sandboxes import docker, local

async def scribe(message, ctx):
    await asyncio.sleep(0.3)
    wrote = await ctx.sandbox.shell(f"sleep 0.2; printf {{message if int(message) % 3 else 'x'}} >note")
    assert wrote
    return f"I wrote note {{message}} in {sandbox_name}."

experiment = Experiment(agent=scribe, sandbox={sandbox}, max_concurrency={width})
"""


def truth(eval_id: str) -> str:
    number = int(eval_id.rpartition("/")[2])
    return "passed" if number % 3 and number % 5 else "failed"


class Soak:
    def __init__(self, folder: Path, model: JudgeServer, cases: int) -> None:
        self.temp, self.output = folder / "t", folder / "output"
        self.temp.mkdir()
        self._folder, self._model = folder, model
        self.judge = self._serve_judge("127.0.0.1:0")
        self._judge_address = self.judge.address
        project = Project(folder / "project")
        project.write("proveout.toml", model.toml())
        project.write("evals/notes.py", EVALS.format(cases=cases))
        for name, sandbox in (("local", "local()"), ("docker", f'docker(image="{busybox_image()}")')):
            text = EXPERIMENT.format(sandbox=sandbox, sandbox_name=name, width=WIDTH)
            project.write(f"experiments/{name}.py", text)
        env = {"PROVEOUT_JUDGE_ADDRESS": self._judge_address, "PROVEOUT_TOKEN": TOKEN}
        env["TMPDIR"] = str(self.temp)
        with self.output.open("w") as stdout:
            self.run = project.start("run", "--json", env=env, stdout=stdout, stderr=None)
        self._root = psutil.Process(self.run.pid)

    def containers(self) -> list[str]:
        listed = engine().api.containers(all=True, filters={"label": SANDBOX_LABEL})
        return [one["Id"] for one in listed if f"/{self.run.pid}/" in one["Labels"]["proveout.owner"]]

    def sample(self) -> dict[str, float]:
        """Descriptors, threads and memory are those of the process that is never restarted."""
        return {
            "descriptors": self._root.num_fds(),
            "threads": self._root.num_threads(),
            "processes": len(self._root.children(recursive=True)),
            "containers": len(self.containers()),
            "MiB": self._root.memory_info().rss / 2**20,
        }

    def kill(self, victim: str, chance: random.Random) -> bool:
        """Returns whether there was one to kill."""
        if victim == "judge":
            self.judge.process.kill()
            self.judge.process.wait()
            self.judge = self._serve_judge(self._judge_address)
            return bool(self.judge.address)
        with contextlib.suppress(IndexError, psutil.Error, docker.errors.APIError):
            if victim == "container":
                engine().api.kill(chance.choice(self.containers()))
            else:
                word = "proveout._worker" if victim == "worker" else "/.proveout/guest"
                found = self._root.children(recursive=True)
                chance.choice([one for one in found if word in one.cmdline()[:4]]).kill()
            return True
        return False

    def _serve_judge(self, address: str) -> Served:
        return Served(
            "judge", self._folder, PROVEOUT_LISTEN=address, PROVEOUT_ALLOW_ENDPOINTS=self._model.url
        )


def disturb(soak: Soak, seconds: float, chance: random.Random) -> tuple[list[dict[str, float]], Counter[str]]:
    samples, kills, end = [], Counter[str](), time.monotonic() + seconds
    wait_until(lambda: '"attempt"' in soak.output.read_text() or soak.run.poll() is not None)
    while time.monotonic() < end:
        time.sleep(1)
        if soak.run.poll() is not None:
            sys.exit(f"The run ended by itself:\n{soak.output.read_text()[-2000:]}")
        samples.append(soak.sample())
        if chance.random() < 1 / SECONDS_BETWEEN_KILLS:
            victim = chance.choice(VICTIMS)
            kills[victim] += soak.kill(victim, chance)
    return samples, kills


def report_growth(samples: list[dict[str, float]]) -> list[str]:
    third, problems = len(samples) // 3, []
    print(f"{'median in each third':22}{'first':>8}{'second':>8}{'last':>8}")
    for name, slack in SLACK.items():
        values = [sample[name] for sample in samples]
        medians = [statistics.median(values[at * third : (at + 1) * third]) for at in range(3)]
        print(f"{name:22}" + "".join(f"{median:8.0f}" for median in medians))
        if medians[2] > medians[1] + slack:
            problems.append(f"The {name} kept growing.")
    return problems


def report_verdicts(output: str) -> list[str]:
    attempts = [line for line in map(json.loads, output.splitlines()) if line["type"] == "attempt"]
    problems = []
    for experiment in ("local", "docker"):
        own = [one for one in attempts if one["experiment"] == experiment]
        outcomes = Counter(one["error"]["code"] if one["error"] else one["verdict"] for one in own)
        print(f"{experiment}: {len(own):,} attempts: {dict(outcomes.most_common())}")
        problems += [f"Wrong: {one}" for one in own if one["verdict"] not in ("errored", truth(one["eval"]))]
        if not any(one["experiment"] == experiment and not one["error"] for one in attempts[-100:]):
            problems.append(f"The experiment {experiment} had stopped giving verdicts.")
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    seconds = args.minutes * 60
    with tempfile.TemporaryDirectory() as scratch, JudgeServer() as model:
        model.script(lambda asked: verdict(int(re.findall(r"note (\d+)", asked.prompt)[0]) % 5 and 1))
        # More cases than can be finished, since each takes 0.8 s or longer.
        soak = Soak(Path(scratch), model, cases=int(seconds * WIDTH * 2))
        try:
            samples, kills = disturb(soak, seconds, random.Random(args.seed))
        finally:
            soak.run.send_signal(signal.SIGINT)
            soak.run.wait()
            soak.judge.process.kill()
        print(f"{args.minutes:g} minutes, with these killed: {dict(kills)}")
        problems = report_verdicts(soak.output.read_text()) + report_growth(samples)
        problems += [f"No {victim} was killed." for victim in VICTIMS if not kills[victim]]
        problems += [f"Left behind: {one}" for one in (*leftovers(soak.temp), *soak.containers())]
    if problems:
        sys.exit("\n".join(problems))
    print("No verdict was wrong, and nothing was left.")


if __name__ == "__main__":
    main()
