"""A service's message reaches its reader with its template, which holds nothing that the message does not."""

import asyncio
import base64
import pickle
import runpy
import string
from pathlib import Path

import pytest

from proveout import Reply, Usage
from proveout_common.results.reads import change_names
from proveout_common.rpc.faults import Fault, abort
from proveout_common.text.i18n import CHINESE, N_, Templated, rewritten, sentences, speaking, translated
from proveout_common.text.templates import add_text, new_error, set_message, translated_message
from proveout_protos.model_pb2 import Attempt, Error, Template
from proveout_runner.evidence.masking import Masker
from proveout_runner.evidence.rewriting import LONGEST_VALUE, cut_long_values

NO_SETTING = N_("There is no setting {name}.")
NEAREST = N_("Did you mean {name}?")
SECRET = "Zq81mVx7Lp03RtYw55Kd"


def in_chinese(error):
    with speaking(CHINESE):
        return translated_message(Error.FromString(error.SerializeToString()))


def chinese(template, **values):
    with speaking(CHINESE):
        return translated(template).format(**values)


def test_each_template_of_a_service_finds_its_own_translation():
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "messages.py"))
    catalogue = [message for message in tool["_read"]("runner", tool["ROOT"]) if message.id]
    assert len(catalogue) > 200
    for message in catalogue:
        values = {name: f"<{name}>" for _, name, *_ in string.Formatter().parse(message.id) if name}
        error = Fault("x", N_(message.id).format(**values)).error
        assert error.message == message.id.format(**values)
        assert in_chinese(error) == message.string.format(**values)


def test_messages_stay_translatable_when_joined_nested_raised_or_pickled():
    both = sentences(NO_SETTING.format(name="a"), "", NEAREST.format(name="b"))
    raised = "ValueError: " + str(pickle.loads(pickle.dumps(ValueError(both))))
    outer = N_("The experiment's setup failed: {cause_message}")
    error = new_error("x", outer.format(cause_message=raised))
    assert error.message == (
        "The experiment's setup failed: ValueError: There is no setting a. Did you mean b?"
    )
    inner = chinese(NO_SETTING, name="a") + chinese(NEAREST, name="b")
    assert in_chinese(error) == chinese(outer, cause_message=f"ValueError: {inner}")


def test_a_users_words_are_never_translated_or_filled_in():
    for words in ("Did you mean b?", "model", "{name} {0.__class__}"):
        error = new_error("x", NO_SETTING.format(name=words))
        assert in_chinese(error) == chinese(NO_SETTING, name=words)


def test_a_message_without_a_fitting_template_is_shown_in_english():
    assert in_chinese(Error(message="Did you mean b?")) == "Did you mean b?"
    error = new_error("x", NEAREST.format(name="a"))
    error.message = "Did you mean b?"
    assert in_chinese(error) == "Did you mean b?"


def test_a_new_message_replaces_only_its_own_template():
    error = new_error("x", NEAREST.format(name="old"))
    add_text(error, "causes", NO_SETTING.format(name="cause"))
    set_message(error, "Other words.")
    assert [template.text for template in error.templates] == [NO_SETTING]


def test_an_argument_that_the_text_does_not_show_is_not_sent():
    error = new_error("x", NEAREST.format(name="a", key=SECRET))
    assert SECRET.encode() not in error.SerializeToString()


@pytest.mark.parametrize(
    ("message", "environ", "keeps_its_template"),
    [
        (sentences(NO_SETTING.format(name=SECRET), NEAREST.format(name=SECRET)), {"MY_TOKEN": SECRET}, True),
        # Only what stands before it shows that this is a key.
        (Templated("Set api_key={value} there.", {"value": SECRET}), {}, True),
        (Templated("It is {a}{b}.", {"a": SECRET[:10], "b": SECRET[10:]}), {"MY_TOKEN": SECRET}, False),
        (Templated(f"It is {SECRET}, {{name}}.", {"name": "a"}), {"MY_TOKEN": SECRET}, False),
    ],
)
def test_no_secret_stays_in_a_template(message, environ, keeps_its_template):
    attempt, masker = Attempt(error=new_error("x", message)), Masker(environ, ())
    masker.message(attempt)
    assert attempt.error.message == masker.text(message) != message
    assert not any(half.encode() in attempt.SerializeToString() for half in (SECRET[:10], SECRET[10:]))
    assert bool(attempt.error.templates[0].text) == keeps_its_template


def test_a_masked_message_is_still_translated():
    error = new_error("x", NO_SETTING.format(name=SECRET))
    Masker({"MY_TOKEN": SECRET}, ()).message(error)
    assert in_chinese(error) == chinese(NO_SETTING, name="[masked]")


def test_an_argument_is_cut_as_its_message_is():
    error = new_error("x", NO_SETTING.format(name="a" * LONGEST_VALUE + "middle" + "a" * LONGEST_VALUE))
    cut_long_values(error)
    assert b"middle" not in error.SerializeToString()
    name = error.message.removeprefix("There is no setting ").removesuffix(".")
    assert in_chinese(error) == chinese(NO_SETTING, name=name)


def test_a_cut_through_the_template_leaves_english():
    assert type(rewritten(NO_SETTING.format(name="abc"), lambda text: text[:10])) is str


@pytest.mark.parametrize("text", ["{a.__class__}", "{a[0]}", "{a:>999999999}", "{", "{0}", "{b}", ""])
def test_a_template_from_the_wire_is_only_data(text):
    template = Template(text=text, arguments=[{"name": "a", "text": "x"}])
    assert in_chinese(Error(message=text, templates=[template])) == text


@pytest.mark.parametrize(("text", "depth"), [("{a}", 40), ("{a}" * 100, 15)])
def test_a_template_that_is_too_deep_or_fills_in_to_too_much_is_ignored(text, depth):
    template = Template(text="model")
    for _ in range(depth):
        template = Template(text=text, arguments=[{"name": "a", "template": template}])
    assert in_chinese(Error(message="model", templates=[template])) == "model"


def test_nested_templates_do_not_multiply_the_work_of_masking():
    nothing = Templated("")
    for _ in range(14):
        nothing = Templated("{a}" * 100, {"a": nothing})
    text = Templated("It is {a}.", {"a": nothing})
    assert rewritten(text, lambda words: words.replace("is .", "is new.")) == "It is new."


def test_changes_are_named_in_the_readers_language():
    names = change_names(["model", "file model", "package model"])
    assert names == "model, file model, package model"
    with speaking(CHINESE):
        assert translated(names) == "模型、文件 model、package model"


class Aborted:
    """The server's context of a call that fails, and then the client's failure."""

    async def abort(self, code, details, trailers):
        self.code, self.details, self.trailing_metadata = lambda: code, lambda: details, lambda: trailers

    @property
    def size(self):
        return len(self.details()) + len(base64.b64encode(self.trailing_metadata()[0][1]))


@pytest.mark.parametrize("length", [2000, 4000, 5900, 50_000])
def test_a_template_takes_no_error_past_the_usual_limit_on_metadata_and_still_arrives(length):
    message = sentences(NO_SETTING.format(name="n" * length), NEAREST.format(name="x"))
    with_template, without = Aborted(), Aborted()

    asyncio.run(abort(with_template, Fault("wrong", message)))
    asyncio.run(abort(without, Fault("wrong", "".join(message))))

    assert with_template.size <= max(without.size, 7500)
    error = Fault.from_rpc(with_template, "runner").error
    assert error.message == Fault.from_rpc(without, "runner").error.message
    assert in_chinese(error).endswith(chinese(NEAREST, name="x"))
    assert "n" * 2000 in in_chinese(error)


@pytest.mark.parametrize("make", [lambda text: Usage(input=text), lambda text: Reply(cost=text)])
def test_a_wrong_argument_is_not_cut_in_the_middle_of_a_secret(make):
    with pytest.raises(TypeError) as raised:
        make(" " * 70 + SECRET)
    assert SECRET in str(raised.value)
