"""Runs one task's tests in the sandbox. The task comes on stdin, as Python source.

The solution runs in a child process and only hands values back. So it cannot end the tests early, patch
them or answer with an object that equals everything, and this process's exit code can be trusted.
"""

import ctypes
import marshal
import os
import sys

PR_SET_DUMPABLE = 4


def plain(value):
    """Turns a Counter into a dict and a named tuple into a tuple, say, which marshal can send."""
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    for kind in (list, tuple, set):
        if isinstance(value, kind):
            return kind(map(plain, value))
    return value


def send(pipe, value):
    marshal.dump(plain(value), pipe)
    pipe.flush()


def pipe():
    reading, writing = os.pipe()
    return open(reading, "rb"), open(writing, "wb")


# Keeps the child, which has the same user, out of this process's memory and input.
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)

name = sys.argv[1]
(questions, ask), (answers, answer) = pipe(), pipe()

# Before the tests are read, so that the solution's process never holds them.
if os.fork() == 0:
    ask.close()
    answers.close()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    solution = {"__name__": "solution"}
    with open("solution.py", "rb") as file:
        exec(compile(file.read(), "solution.py", "exec"), solution)
    while questions.peek(1):
        send(answer, solution[name](*marshal.load(questions)))
    sys.exit()

questions.close()
answer.close()


def candidate(*arguments):
    try:
        send(ask, arguments)
        return marshal.load(answers)
    except (EOFError, BrokenPipeError):
        sys.exit(f"The solution ended without returning from {name}{arguments!r:.200}.")


task = {}
exec(compile(sys.stdin.buffer.read(), "tests", "exec"), task)
task[name] = candidate
task["check"](candidate)
