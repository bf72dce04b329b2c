"""Reads a file of recorded runs in the tau-bench format, and splits each conversation into turns."""

import os
from dataclasses import dataclass
from typing import Any

from proveout import load_cases

Message = dict[str, Any]
Run = dict[str, Any]


@dataclass
class Exchange:
    """What the user said, and the messages with which the agent and its tools answered."""

    said: str
    answer: list[Message]

    @property
    def reply(self) -> str:
        """The last thing that the agent said."""
        said = [one["content"] for one in self.answer if one["role"] == "assistant" and one.get("content")]
        return said[-1] if said else ""


def _read_tasks() -> dict[str, dict[str, Run]]:
    path = os.environ.get("TAU_BENCH_RUNS")
    if not path:
        raise RuntimeError("Set TAU_BENCH_RUNS to a file of recorded runs. README.md says where to get one.")
    tasks: dict[str, dict[str, Run]] = {}
    for position, run in enumerate(load_cases(path)):
        if missing := {"task_id", "trial", "reward", "traj"} - run.keys():
            raise ValueError(
                f"Run {position} of {path} has no {min(missing)}. Is it in the tau-bench format?"
            )
        if tasks.setdefault(str(run["task_id"]), {}).setdefault(str(run["trial"]), run) is not run:
            raise ValueError(f"{path} has trial {run['trial']} of task {run['task_id']} twice.")
    return tasks


# By task, and then by trial.
TASKS = _read_tasks()


def exchanges(run: Run) -> list[Exchange]:
    """The system prompt goes with the first answer. A last message that nobody answered is left out."""
    found: list[Exchange] = []
    prompt: list[Message] = []
    for message in run["traj"]:
        if message["role"] == "user":
            found.append(Exchange(message["content"] or "", [] if found else prompt))
        else:
            (found[-1].answer if found else prompt).append(message)
    return found if not found or found[-1].answer else found[:-1]
