"""Every marked message has its Chinese, and the tool that says so notices each way of lacking it."""

import gettext
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

tool = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "tools" / "messages.py")))

SOURCE = "clients/python/proveout/_cli/greet.py"
ENGLISH, CHINESE = "Stored {count} attempts.", "已存储 {count} 次尝试。"


@pytest.mark.parametrize("area", tool.AREAS)
def test_every_message_is_translated_with_its_placeholders(area):
    assert tool.problems(area) == [], f"Run: python tools/messages.py update {area}"


def write(root, path, text):
    (root / path).parent.mkdir(parents=True, exist_ok=True)
    (root / path).write_text(text, "utf-8")


def translate(root, chinese):
    catalogue = root / tool.FOLDER / "cli.po"
    head, _, _ = catalogue.read_text("utf-8").rpartition("msgstr ")
    catalogue.write_text(f'{head}msgstr "{chinese}"\n', "utf-8")


def compiled(root, message):
    tool.compile_messages(root)
    with open(root / tool.FOLDER / "LC_MESSAGES" / "proveout.mo", "rb") as file:
        return gettext.GNUTranslations(file).gettext(message)


@pytest.fixture
def root(tmp_path):
    """A source tree with one message, which is translated."""
    write(tmp_path, SOURCE, f"_({ENGLISH!r})")
    tool.update("cli", tmp_path)
    assert tool.problems("cli", tmp_path) == [f"missing: {ENGLISH!r}"]
    translate(tmp_path, CHINESE)
    assert (tool.problems("cli", tmp_path), compiled(tmp_path, ENGLISH)) == ([], CHINESE)
    return tmp_path


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ('_("Hello.")', "missing: 'Hello.'"),
        ("""f"{_('Hello.')}!" """, "missing: 'Hello.'"),
        ('ngettext("{n} run", "{n} runs", n)', "missing: '{n} run'"),
        (f'pgettext("title", {ENGLISH!r})', f"missing: {ENGLISH!r}"),
        ('_(f"Hello, {name}.")', f"{SOURCE}:2: _() is given an f-string, which cannot be translated"),
    ],
)
def test_a_new_message_is_noticed(root, source, problem):
    write(root, SOURCE, f"_({ENGLISH!r})\n{source}")
    assert tool.problems("cli", root) == [problem]


def test_a_new_message_in_a_template_is_noticed(root):
    write(root, "services/runner/proveout_runner/viewer/templates/page.html", '<h1>{{ _("Hello.") }}</h1>')
    assert tool.problems("viewer", root) == ["missing: 'Hello.'"]


@pytest.mark.parametrize("chinese", ["已存储。", "{number} 次", "{count} {more}", "{count", "{count:,} 次"])
def test_a_translation_with_other_placeholders_is_noticed_and_never_shown(root, chinese):
    translate(root, chinese)
    assert tool.problems("cli", root) == [f"other placeholders: {ENGLISH!r} has {chinese!r}"]
    assert compiled(root, ENGLISH) == ENGLISH


def test_a_reworded_message_keeps_its_translation_for_review_and_does_not_show_it(root):
    reworded = "Stored {count} new attempts."
    write(root, SOURCE, f"_({reworded!r})")
    assert tool.problems("cli", root) == [f"missing: {reworded!r}", f"stale: {ENGLISH!r}"]
    tool.update("cli", root)
    assert tool.problems("cli", root) == [f"fuzzy: {reworded!r}"]
    assert CHINESE in (root / tool.FOLDER / "cli.po").read_text("utf-8")
    assert compiled(root, reworded) == reworded


def test_a_service_may_not_translate_what_it_stores(root):
    write(root, "services/runner/proveout_runner/say.py", '_("It broke.")')
    (problem,) = tool.problems("runner", root)
    assert "write N_()" in problem


def test_a_services_template_has_only_plain_placeholders(root):
    write(root, "services/runner/proveout_runner/say.py", 'N_("It has {count:,} rows.")')
    (problem,) = tool.problems("runner", root)
    assert "only plain placeholders" in problem


def test_no_message_loses_its_template():
    assert tool.dropped() == []


@pytest.mark.parametrize(
    "line",
    [
        'f"{message} Try again."',
        'f"{again()} Try again."',
        "message[:100]",
        "message.strip()",
        '" ".join([message, "Try again."])',
        'Error(code="x", message=message)',
        'evidence.warnings.add(code="x", message=message)',
        "Diff(unavailable=message)",
        "check.seen = message",
        'error.message += "!"',
        'Fault("x", fault.error.message)',
    ],
)
def test_a_lost_template_is_noticed(root, line):
    start = 'def again():\n  return N_("Again.") + "!"\nmessage = N_("No {run}.").format(run=1)\n'
    write(root, "services/runner/proveout_runner/say.py", start + 'sentences(message, "Sorry.") + again()')
    assert tool.dropped(root) == []
    write(root, "services/runner/proveout_runner/say.py", start + line)
    (problem,) = tool.dropped(root)
    assert problem.startswith("services/runner/proveout_runner/say.py:4: ")


def test_a_message_that_moves_to_another_area_keeps_its_translation(root):
    write(root, SOURCE, "")
    write(root, "clients/python/proveout/_cli/show/greet.py", f"_({ENGLISH!r})")
    before = [tool._read("cli", root)]
    for area in ("cli", "show"):
        tool.update(area, root, before)
    assert tool.problems("cli", root) == tool.problems("show", root) == []
