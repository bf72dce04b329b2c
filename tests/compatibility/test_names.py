import contextlib
import re

import pytest

from tests.compatibility import names
from tests.support.manual import code_spans
from tests.support.project import Project


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    with contextlib.closing(Project(tmp_path_factory.mktemp("project"))) as project:
        return names.listing(project)


def test_no_released_name_flag_or_field_has_gone(present):
    assert sorted(set(names.RELEASED.read_text().splitlines()) - present) == []


def test_each_new_one_is_recorded(present):
    assert sorted(present - set(names.RELEASED.read_text().splitlines())) == [], "run `make release`"


def test_each_json_field_is_in_the_reference(present):
    # These are keyed by the user's data.
    fixed = [
        line
        for line in present
        if not re.search(r"\.(scores|attributes|pass_at|pass_all)\.|\.probes\.idle$", line)
    ]
    fields = {line.rpartition(".")[2] for line in fixed if line.startswith("json ")}

    assert sorted(fields - set(code_spans("docs/json.md"))) == []
