import contextlib
import re

import pytest

from tests.compatibility import names, release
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

    assert sorted(fields - set(code_spans("docs/reference/json.md"))) == []


def test_adapters_and_providers_are_recorded_as_far_as_the_manual_shows_them(present):
    assert {
        "python proveout_runner.adapters.Transcript.say",
        "python proveout_runner.adapters.Launch(argv) at 0",
        "python proveout_sandbox.guests.linux_guest(processor)",
        "python proveout_sandbox.provider.Provider.connect",
    } <= present
    assert "python proveout_sandbox.provider.Listed.abandoned" not in present


def test_a_release_drops_an_entry_only_if_the_newest_changes_name_it():
    gone = {"python proveout.agent(version) optional", "command proveout run --force", "json run .cost"}
    changelog = (
        "# Changes\n\n## 3\n\nFor `--force`, type `--anew`. The cost is the same.\n\n## 2\n\n`version`\n"
    )

    assert release.unannounced(gone, changelog) == [
        "json run .cost",
        "python proveout.agent(version) optional",
    ]
