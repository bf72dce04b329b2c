import os
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
import xmlschema
from hypothesis import given
from hypothesis import strategies as st

from proveout._cli.output.junit import JunitReport
from proveout_protos.model_pb2 import COMPLETION_INTERRUPTED
from tests.support.feedback import HOSTILE, attempt, result


@pytest.fixture(scope="module")
def reported(shared_data, tmp_path_factory):
    schema = xmlschema.XMLSchema(shared_data / "junit" / "junit-10.xsd")
    path = tmp_path_factory.mktemp("junit") / "new" / "report.xml"

    def report(*events, ending=None):
        junit = JunitReport(path)
        for event in events:
            junit.add(event.attempt)
        junit.write(ending or result())
        schema.validate(str(path))
        assert os.listdir(path.parent) == ["report.xml"]
        return ElementTree.parse(path).getroot()

    return report


def test_each_attempt_is_a_case_with_its_verdict(reported):
    root = reported(
        attempt("failed", number=1, duration=12345.6789),
        attempt(),
        attempt("errored", experiment="bub"),
        attempt("skipped", "other", skip_reason="No GPU."),
    )
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("4", "1", "1")
    cases = [(case.get("classname"), case.get("name"), case[0].tag) for case in root.iter("testcase")]
    assert cases == [
        ("bub", "basic/weather", "error"),
        ("codex", "basic/weather", "system-out"),
        ("codex", "basic/weather #1", "failure"),
        ("codex", "other", "skipped"),
    ]
    assert root.find(".//error").get("type") == "timeout"
    assert root.find(".//skipped").get("message") == "No GPU."
    assert root.find(".//failure").text.splitlines() == [
        "includes",
        "evals/basic.py:7",
        "expected: sunny",
        "seen: It rains.",
        "proveout show @1k2m9qrs",
    ]


@given(st.text() | st.just(HOSTILE))
def test_any_text_gives_a_valid_report(reported, text):
    root = reported(
        attempt("failed", text, text, failed_check={"name": text, "seen": text}),
        attempt("errored", error={"code": text, "message": text, "traceback": text}),
        attempt("skipped", skip_reason=text),
    )
    assert len(root.findall(".//testcase")) == 3


def test_text_that_xml_can_hold_is_kept_and_the_rest_is_written_out(reported):
    root = reported(attempt(eval='<a b="c">&]]>\n世界\x00\x1b'))
    assert root.find(".//testcase").get("name") == '<a b="c">&]]>\n世界\\x00\\x1b'


def test_a_partial_run_does_not_look_green(reported):
    root = reported(attempt(), ending=result(completion=COMPLETION_INTERRUPTED, unstarted=9))
    assert root.get("errors") == "1"
    assert root.find(".//error").get("type") == "interrupted"


def test_the_old_report_stays_until_the_new_one_replaces_it_behind_its_symlink(tmp_path):
    target, link = tmp_path / "target.xml", tmp_path / "link.xml"
    target.write_text("old")
    link.symlink_to(target)
    junit = JunitReport(link)
    with target.open() as reader:
        junit.write(result())
        assert reader.read() == "old"
    assert link.is_symlink()
    assert target.read_text().startswith("<?xml")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    junit = JunitReport(pipe)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_text)
        junit.write(result())
    assert read.result().endswith("</testsuites>\n")
    assert pipe.is_fifo()


@pytest.mark.parametrize("path", [".", "file/report.xml", "x" * 300])
def test_an_unwritable_path_is_found_at_the_start(tmp_path, path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError):
        JunitReport(tmp_path / path)
