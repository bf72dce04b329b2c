"""Which language is spoken, and what stays English whatever it is."""

import re

import pytest

from proveout_common.text.i18n import CHINESE, ENGLISH, language_of, speaking, translated

HAN = re.compile("[\u4e00-\u9fff]")


@pytest.mark.parametrize(
    ("environ", "language"),
    [
        ({}, ENGLISH),
        ({"LANG": "zh_CN.UTF-8"}, CHINESE),
        ({"LANG": "zh_SG"}, CHINESE),
        ({"LANG": "zh_TW.UTF-8"}, ENGLISH),
        ({"LANG": "de_DE.UTF-8"}, ENGLISH),
        ({"LANG": "zh_CN.UTF-8", "LC_ALL": "C"}, ENGLISH),
        ({"LANG": "en_US.UTF-8", "LC_MESSAGES": "zh_CN.GB18030"}, CHINESE),
        ({"LANG": "en_US.UTF-8", "LANGUAGE": "fr:zh_CN:en"}, CHINESE),
        ({"LANG": "zh_CN.UTF-8", "LANGUAGE": "en:zh_CN"}, ENGLISH),
        ({"LANG": "C.UTF-8", "LANGUAGE": "zh_CN"}, ENGLISH),
        ({"LC_ALL": "C", "PROVEOUT_LANG": "zh-Hans"}, CHINESE),
        ({"LANG": "zh_CN.UTF-8", "PROVEOUT_LANG": "en"}, ENGLISH),
    ],
)
def test_the_language_follows_the_environment(environ, language):
    assert language_of(environ) == language


@pytest.mark.parametrize("text", ["", "It is sunny.", "{0} {x} %s", "KeyError: 'a'", "x. " * 50_000], ids=len)
def test_anyone_elses_words_are_left_as_they_are(text):
    with speaking(CHINESE):
        assert translated(text) == text


def test_a_chinese_run_is_shown_in_chinese_and_stored_in_english(project):
    project.env |= {"LANG": "zh_CN.UTF-8", "PROVEOUT_LANG": "", "PYTHONIOENCODING": "utf-8"}
    project.write(
        "experiments/echo.py",
        "from proveout import Experiment\nexperiment = Experiment(agent=lambda message, ctx: message)",
    )
    project.write(
        "evals/basic.py",
        """
        from proveout import evaluation

        @evaluation
        async def boxed(t):
            await t.sandbox.run(["true"])
        """,
    )
    ran = project.cli("run", "--output", "human", "--junit", "junit.xml")
    (line,) = project.cli("show", "--json").lines
    message = line["error"]["message"]
    assert line["verdict"] == "errored" and "sandbox" in message and message.isascii()
    assert not HAN.search((project.root / "junit.xml").read_text("utf-8"))

    start = " ".join(message.split()[:4])
    for text in (ran.stdout + ran.stderr, project.cli("show", line["locator"]).stdout):
        assert "沙箱" in text and "下一步" in text and start not in text
    # A stream that cannot carry Chinese gets English, not escapes.
    assert start in project.cli("show", line["locator"], env={"PYTHONIOENCODING": "latin-1"}).stdout


def test_reasons_gates_and_load_errors_are_shown_in_chinese(project):
    project.env |= {"PROVEOUT_LANG": "zh", "PYTHONIOENCODING": "utf-8"}
    experiment = (
        "from proveout import Experiment\nexperiment = Experiment(agent=lambda message, ctx: 'no', {})"
    )
    project.write("experiments/echo.py", experiment.format("model='a'"))
    project.write(
        "evals/basic.py",
        """
        from proveout import evaluation

        @evaluation
        async def agrees(t):
            assert (await t.send("yes")).text == "yes"
        """,
    )

    def shown(*words):
        ran = project.cli("run", "--output", "human", *words)
        return ran.stdout + ran.stderr

    assert "通过率为" in (text := shown("--min-pass-rate", "0.9")) and "the pass rate is" not in text
    project.write("experiments/echo.py", experiment.format("model='b'"))
    assert "已更改：模型" in shown("--dry-run")
    project.write("experiments/echo.py", experiment.format("modle='b'"))
    assert "是否想输入 'model'？" in (text := shown()) and "has no argument" not in text
