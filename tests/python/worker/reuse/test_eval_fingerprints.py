"""Which edits change an eval's fingerprint, and which part they show in."""

import shutil

import pytest

from tests.support.checkouts import Checkout

FILE = "evals/a.py"

PROJECT = {
    FILE: '''
        """About this file."""
        import json
        import os
        from pathlib import Path

        from evals._common import shared
        from evals._theirs import their_helper

        HERE = Path(__file__).parent
        LIMIT = 30
        MINE = "mine"
        THEIRS = "theirs"
        PROMPT = (HERE / "prompt.txt").read_text()
        THEIR_PROMPT = (HERE / "their_prompt.txt").read_text()
        with open(HERE / "table.json") as f:
            TABLE = json.load(f)
        with open(HERE / "their_table.json") as f:
            THEIR_TABLE = json.load(f)
        os.environ["MODE"] = "fast"

        def helper(text):
            """Makes it loud."""
            return text.upper()

        def their_local(text):
            return text.lower()

        def prepare(t):
            t.log("preparing")

        @evaluation(tags=["smoke"], timeout=LIMIT, setup=prepare)
        async def mine(t):
            """Says a word."""
            from lib import lazy

            THEIRS = 1
            await t.send(helper(MINE) + PROMPT + shared(TABLE) + lazy.word + f"{THEIRS!r:>3}")

        @evaluation
        async def theirs(t):
            await t.send(their_local(THEIRS) + THEIR_PROMPT + their_helper(THEIR_TABLE))
            t.judge.closed_qa("Is it polite?")

        if __name__ == "__main__":
            print("as a script")
    ''',
    "evals/_common.py": "from lib.deep import suffix\ndef shared(x):\n    return str(x) + suffix\n",
    "evals/_theirs.py": "def their_helper(x):\n    return 'one'\n",
    "lib/__init__.py": "VERSION = 1\n",
    "lib/deep.py": "suffix = '!'\n",
    "lib/lazy.py": "word = 'late'\n",
    "lib/unused.py": "word = 'never'\n",
    "evals/prompt.txt": "Be brief.",
    "evals/their_prompt.txt": "Be kind.",
    "evals/table.json": '{"a": 1}',
    "evals/their_table.json": '{"b": 1}',
}

NEW_EVAL = """
import csv
from lib.unused import word
EXTRA = json.loads((HERE / "their_table.json").read_text())
@evaluation
async def third(t):
    await t.send(helper(word) + str(EXTRA) + csv.__name__)
"""

HARMLESS = {
    "a comment": (FILE, "def helper", "# Loud.\n\n\ndef helper"),
    "quotes and brackets": (FILE, 'MINE = "mine"', "MINE = (\n    'mi' 'ne'\n)"),
    "the module's docstring": (FILE, "About this file", "Of this file"),
    "the eval's docstring": (FILE, "Says a word", "Says one word"),
    "a docstring's indentation": (FILE, '"""Makes it loud."""', '"""\n    Makes it loud.  \n    """'),
    "the order of imports": (FILE, "import json\nimport os", "import os, json"),
    "an unused import": (FILE, "import os", "import os\nimport re\nfrom proveout.expect import includes"),
    "tags": (FILE, '["smoke"]', '["smoke", "slow"]'),
    "no tags": (FILE, 'tags=["smoke"], ', ""),
    "a constant that only the timeout uses": (FILE, "LIMIT = 30", "LIMIT = 60"),
    "reporters": (FILE, "setup=prepare", "setup=prepare, reporters=[object()]"),
    "another eval": (FILE, "polite", "rude"),
    "a new eval with all its own things": (FILE, "", NEW_EVAL),
    "its constant, which a local here is named after": (FILE, '"theirs"', '"other"'),
    "its helper": (FILE, "text.lower()", "text.title()"),
    "its module": ("evals/_theirs.py", "one", "two"),
    "its file": ("evals/their_prompt.txt", "kind", "rude"),
    "its file, read in a with block": ("evals/their_table.json", "1", "2"),
    "the script block": (FILE, "as a script", "by hand"),
    "a comment in a module": ("evals/_common.py", "def shared", "# Shared.\ndef shared"),
    "a module that nothing imports": ("lib/unused.py", "never", "ever"),
}

HARMFUL = {
    "the function": ((FILE, "THEIRS = 1", "THEIRS = 2"), "eval code"),
    "1 to 1.0": ((FILE, "THEIRS = 1", "THEIRS = 1.0"), "eval code"),
    "a format spec": ((FILE, ">3", ">4"), "eval code"),
    "its helper": ((FILE, "text.upper()", "text.title()"), "eval code"),
    "a helper's docstring, which may be a prompt": ((FILE, "loud.", "soft."), "eval code"),
    "its constant": ((FILE, '"mine"', '"mind"'), "eval code"),
    "its constant, bound again": ((FILE, "", "MINE += '!'\n"), "eval code"),
    "its table, changed in place": ((FILE, "", "TABLE['a'] = 2\n"), "eval code"),
    "its table, changed through an alias": ((FILE, "", "same = TABLE\nsame.clear()\n"), "eval code"),
    "its hook": ((FILE, "preparing", "ready"), "eval code"),
    "a side effect": ((FILE, "fast", "slow"), "eval code"),
    "a side effect in an assignment": ((FILE, "", "_ = os.environ.setdefault('A', 'b')\n"), "eval code"),
    "a module": (("evals/_common.py", "str(x)", "repr(x)"), "module evals._common"),
    "any code in a module": (("evals/_common.py", "", "OTHER = 1\n"), "module evals._common"),
    "a module's module": (("lib/deep.py", "!", "?"), "module lib.deep"),
    "a package": (("lib/__init__.py", "1", "2"), "module lib"),
    "a module imported in the function": (("lib/lazy.py", "late", "soon"), "module lib.lazy"),
    "a side effect of another eval's module": (
        ("evals/_theirs.py", "", "import os\nos.environ['A'] = 'b'\n"),
        "module evals._theirs",
    ),
    "a side effect of its package": (("evals/__init__.py", "", "import os\nos.getpid()\n"), "module evals"),
    "a file read on import": (("evals/prompt.txt", "brief", "terse"), "file evals/prompt.txt"),
    "a file read in a with block": (("evals/table.json", "1", "2"), "file evals/table.json"),
}


@pytest.mark.parametrize("edit", HARMLESS)
def test_an_edit_that_cannot_change_the_verdict_changes_nothing(checkout, edit):
    assert checkout.write(PROJECT).changed_by("a/mine", HARMLESS[edit]) == set()


@pytest.mark.parametrize("edit", HARMFUL)
def test_an_edit_that_can_change_the_verdict_shows_in_its_part(checkout, edit):
    change, part = HARMFUL[edit]
    assert checkout.write(PROJECT).changed_by("a/mine", change) == {part}


# In each, OLD reaches the eval `e` by a way that its own text does not show.
INDIRECT = {
    "a factory's argument": """
        def make(word):
            @evaluation
            async def inner(t): await t.send(word)
            return inner
        e = make("OLD")
    """,
    "the second statement of a line": """
        n = 1; e = evaluation(lambda t: "OLD")
    """,
    "a decorator": """
        def wrapped(function):
            async def inner(t): await function(t, "OLD")
            return inner
        @evaluation
        @wrapped
        async def e(t, word): ...
    """,
    "a default": """
        WORD = "OLD"
        @evaluation
        async def e(t, WORD=WORD): ...
    """,
    "a registry that another eval's tool joins": """
        TOOLS = {}
        def tool(function):
            TOOLS[function.__name__] = function
            return function
        @tool
        def search(): return "OLD"
        @evaluation
        async def e(t): TOOLS["search"]()
        @evaluation
        async def other(t): search()
    """,
    "a subclass": """
        class Base: ...
        class Child(Base): word = "OLD"
        @evaluation
        async def e(t): Base.__subclasses__()
    """,
    "a global that a function sets": """
        def configure():
            global WORD
            WORD = "OLD"
        configure()
        @evaluation
        async def e(t): await t.send(WORD)
    """,
    "a global that making the cases fills": """
        ANSWERS = {}
        def rows():
            ANSWERS[0] = "OLD"
            return [{"n": 0}]
        @evaluation(cases=rows())
        async def e(t, case): ANSWERS[case["n"]]
    """,
    "a container that is handed to another eval's helper": """
        SETTINGS = {}
        def fill(settings): settings["word"] = "OLD"
        DONE = fill(SETTINGS)
        @evaluation
        async def e(t): SETTINGS["word"]
        @evaluation
        async def other(t): DONE
    """,
    "a loop over its items": """
        ITEMS = [{}]
        for item in ITEMS:
            item["word"] = "OLD"
        @evaluation
        async def e(t): ITEMS
    """,
    "globals()": """
        def word(): return "OLD"
        @evaluation
        async def e(t): globals()["word"]()
    """,
    "a quoted annotation": """
        class Inner: word: "OLD"
        class Outer: inner: "list[Inner]"
        @evaluation
        async def e(t): Outer
    """,
    "another eval that it calls": """
        @evaluation
        async def first(t): await t.send("OLD")
        @evaluation
        async def e(t): await first(t)
    """,
    "a constant that the timeout uses too": """
        LIMIT = len("OLD")
        @evaluation(timeout=LIMIT)
        async def e(t): await t.send(str(LIMIT))
    """,
    "a local that is named after a declaration": """
        @evaluation
        async def e(t):
            agent = dict
            agent(name="OLD")
    """,
    "its own docstring, when it reads it": """
        @evaluation
        async def e(t):
            "OLD"
            await t.send(e.function.__doc__)
    """,
    "a function in a row": """
        def grade(text): return text == "OLD"
        @evaluation(cases=[{"grade": grade}])
        async def e(t, case): case["grade"]("")
    """,
    "a lambda in a row": """
        @evaluation(cases=[{"grade": lambda text: text == "OLD"}])
        async def e(t, case): case["grade"]("")
    """,
    "a method of an object in a row": """
        class Task:
            def prompt(self): return "OLD"
        @evaluation(cases=[{"task": Task()}])
        async def e(t, case): case["task"].prompt()
    """,
}


@pytest.mark.parametrize("way", INDIRECT)
def test_a_change_counts_however_indirectly_it_arrives(checkout, way):
    assert checkout.write({FILE: INDIRECT[way]}).changed_by("a/e", (FILE, "OLD", "NEW")) == {"eval code"}


@pytest.mark.parametrize(
    ("top", "use"),
    [
        ("import pkg.words", "pkg.words.word"),
        ("import pkg.words as w", "w.word"),
        ("from pkg import words", "words.word"),
        ("from pkg.words import *", "word"),
        ("from pkg.again import word", "word"),
        ("import pkg.words", "None"),
        ("import importlib", "importlib.import_module('pkg.words')"),
        ("try:\n    from pkg.words import word\nexcept ImportError:\n    word = None", "word"),
        ("import sys\nsys.path.insert(0, 'pkg')\nimport words", "words.word"),
    ],
)
def test_a_module_counts_however_it_is_imported(checkout, top, use):
    checkout.write(
        {
            FILE: f"{top}\n@evaluation\nasync def e(t): {use}\n",
            "pkg/words.py": "word = 'OLD'\n",
            "pkg/again.py": "from .words import word\n",
        }
    )
    assert checkout.changed_by("a/e", ("pkg/words.py", "OLD", "NEW")) == {"module pkg.words"}


def test_modules_that_import_each_other_or_do_not_compile_are_fingerprinted(checkout):
    checkout.write(
        {
            FILE: "import _one\n@evaluation\nasync def e(t): _one.f()\n",
            "_one.py": "import _two\ndef f():\n    import _broken\n    _two.g()\n",
            "_two.py": "import _one\ndef g(): _one.f()\n",
            "_broken.py": "def (OLD",
        }
    )
    assert checkout.changed_by("a/e", ("_broken.py", "OLD", "NEW")) == {"module _broken"}


def test_another_product_of_a_factory_changes_nothing(checkout):
    checkout.write({FILE: INDIRECT["a factory's argument"]})
    assert checkout.changed_by("a/e", (FILE, "", 'other = make("more")\n')) == set()


def test_moving_the_checkout_changes_nothing(checkout, tmp_path):
    before = checkout.write(PROJECT).parts()
    assert Checkout(shutil.move(checkout.root, tmp_path / "elsewhere")).parts() == before


def test_the_selection_changes_nothing(checkout):
    checkout.write(
        PROJECT | {"evals/0.py": "from lib import lazy, unused\n", "lib/lazy.py": "open('lib/deep.py')"}
    )
    assert checkout.parts(evals=["a/mine"])["a/mine"] == checkout.parts()["a/mine"]


def test_only_an_eval_that_can_reach_a_judge_uses_one(checkout):
    def uses_judge():
        return {function.id: function.uses_judge for function in checkout.load().catalog.functions}

    checkout.write(PROJECT)
    assert uses_judge() == {"a/mine": False, "a/theirs": True}
    checkout.edit("evals/_common.py", "", "def grade(t): t.judge.rubric('x')\n")
    assert not uses_judge()["a/mine"]
    checkout.edit("evals/_common.py", "str(x)", "grade(x)")
    assert uses_judge()["a/mine"]


def test_the_digest_of_code_is_the_same_in_every_version_of_python(checkout):
    """Stored results outlive an upgrade only while this value holds."""
    checkout.write(
        {
            FILE: """
                class Box:
                    size: int = 0x10
                @evaluation
                async def e(t, *rest, width=3):
                    match [n async for n in t if n]:
                        case [1, *more] | {"é": more}: del more
                    try:
                        await t.send(f"a{Box.size!r:>{width}}" "b" f"{{{t=}" u"\\U0001fae9")
                    except* ValueError as error:
                        return_ = lambda: (b"x", ..., -1.5j, None)
            """
        }
    )
    assert checkout.parts()["a/e"] == {
        "eval code": "30dceb976465b2fbfca21320f85440022680268a02930b6c4475b6fff8aa3bfc"
    }
