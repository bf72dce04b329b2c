"""The pages in a real Chromium, both served and opened from disk."""

import re
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.coding_project import write_experiment, write_project
from tests.support.project import Project
from tests.support.viewing import chromium, fetch, tab, texts, viewer

KEY = "sk-test-4f9a1c7e2b8d6035"
SCRIPT = "<script>alert(1)</script>"
EVAL_IDS = "#grid tbody th"

HOSTILE = r"""
    import os

    from coder import export
    from proveout import Event, Experiment, Reply, sandboxes

    NAME = "\"'><script>alert(1)</script><img src=x onerror=alert(2)>]]>{{7*7}}\x1b[2J"

    async def hostile(message, ctx):
        name = f"{NAME} {os.environ['OPENAI_API_KEY']}"
        export(ctx, (1, 2, name, 0, 1, {name: name}), (2, 1, "ring", 0, 1, {}))
        await ctx.sandbox.write(NAME, name)
        await ctx.sandbox.run(["echo", name])
        text = f"**{name}**\0\ud800\u202e" + "w" * 500
        return Reply(text, events=[Event("action.called", name=text, input={text: text}, output=text)])

    experiment = Experiment(agent=hostile, model=NAME, sandbox=sandboxes.local(), evals=["text"])
"""

HOSTILE_EVAL = r"""
    from proveout import evaluation
    from proveout.expect import equals

    @evaluation(cases=[{"id": "<script>alert(1)</script>&#?%\0\x1b\ud800]]>"}], key="id")
    async def odd(t, case):
        turn = await t.send("Go")  # <script>alert(1)</script>
        t.log(turn.text)
        t.check(turn.text, equals("")).named(turn.text)
        raise RuntimeError(turn.text)
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shop"))
    project.env["OPENAI_API_KEY"] = KEY
    write_project(project)
    project.write("experiments/hostile.py", HOSTILE)
    project.write("evals/text.py", HOSTILE_EVAL)
    project.first = project.run()
    write_experiment(project, "small", skill=3, price=0.005, more="runs=2, evals=['sums']")
    project.second = project.run("small")
    # With no key in its environment, the viewer can only show what the store has masked.
    del project.env["OPENAI_API_KEY"]
    written = project.cli("view", "--out", "pages")
    assert written.code == 0, written
    with viewer(project) as url:
        project.homes = {"served": url, "folder": written.stdout.split()[-1]}
        yield project
    project.close()


@pytest.fixture(scope="module")
def shared_tab(browser):
    with tab(browser, viewport={"width": 800, "height": 400}) as page:
        yield page


@pytest.fixture
def page(request, shared_tab, stored):
    """At the first page: the served one, unless the test is marked otherwise."""
    shared_tab.goto(stored.homes[getattr(request, "param", "served")])
    return shared_tab


served_and_from_disk = pytest.mark.parametrize("page", ["served", "folder"], indirect=True)


def follow(page, selector):
    with page.expect_navigation():
        page.locator(selector).first.click()


def row_of(page, experiment):
    return page.locator(".leaderboard tbody tr", has=page.get_by_text(experiment, exact=True))


def test_the_leaderboard_has_the_figures_of_the_run_and_draws_them(page, stored):
    assert texts(page, ".leaderboard .experiment") == ["large", "small", "boxed", "hostile"]
    assert texts(page, "tbody .rank") == ["1", "2", "3", "3"]
    assert texts(page, ".leaderboard .cost") == ["$0.04", "≥ $0.00492 partial", "unknown", "unknown"]
    assert texts(page, ".leaderboard [data-label=Errored]") == ["0", "2", "0", "1"]
    expect(page.get_by_text("These rates are not all over the same evals.")).to_be_visible()
    expect(row_of(page, "large")).to_contain_text(re.compile(r"60 evals\s+pass@2 90%\s+pass\^2 80%\s+85%"))

    (large,) = (one for one in stored.first.result["experiments"] if one["id"] == "large")
    drawn = row_of(page, "large").evaluate(
        """row => {
            const bar = row.querySelector("line").getBBox(), {width} = row.querySelector(".track").getBBox();
            return [bar.x / width, (bar.x + bar.width) / width];
        }"""
    )
    assert drawn == pytest.approx(large["interval"], abs=0.002)


def test_the_cost_chart_draws_only_known_costs(page):
    large, small = (page.locator(".point", has_text=name).locator("circle") for name in ("large", "small"))

    assert (large.get_attribute("cx"), large.get_attribute("cy")) == ("80.00%", "15.00%")
    assert small.get_attribute("cy") == "75.00%"
    assert texts(page, "#cost .aside") == [
        "Partial cost, so the true one lies further right: small",
        "Unknown cost, so not drawn: boxed, hostile",
    ]


@served_and_from_disk
def test_the_grid_is_paged(page):
    assert texts(page, EVAL_IDS) == ["cart/discount", *(f"sums/double/{n:02}" for n in range(49))]

    page.locator("#next").click()

    expect(page.locator(EVAL_IDS)).to_have_count(12)
    assert texts(page, EVAL_IDS)[0] == "sums/double/49"


@served_and_from_disk
def test_filters_combine_and_outlast_a_reload(page):
    def shows(*numbers):
        expect(page.locator(EVAL_IDS)).to_have_text([f"sums/double/{n}" for n in numbers])

    page.get_by_label("Filter by id").fill("DOUBLE/1")
    shows(*range(10, 20))
    for choice, numbers in {
        "errored": [13],
        "flaky": [12, 18],
        "unsolved": [19],
        "differing": range(12, 19),
        "failing": range(12, 20),
    }.items():
        page.get_by_label("Which evals to show").select_option(choice)
        shows(*numbers)
    page.get_by_label("large", exact=True).check()
    shows(18, 19)

    page.reload()

    shows(18, 19)
    assert texts(page, "#grid tbody td:visible") == ["1/2", "0/2"]
    page.get_by_label("Filter by id").fill("nothing")
    expect(page.get_by_text("No eval matches.")).to_be_visible()


@served_and_from_disk
def test_any_two_experiments_can_be_compared(page):
    follow(page, "nav >> text=Compare")

    assert texts(page, ".side [aria-current]") == ["small", "large"]
    expect(page.locator("#finding")).to_contain_text("B minus A is +60 points over 60 paired evals.")
    assert texts(page, "#finding h2, .count") == ["B is better than A", "0", "42"]

    follow(page, ".side a.chip:text('large')")
    assert texts(page, "#finding h2, .count") == ["B is worse than A", "42", "0"]
    follow(page, ".side a.chip:text('boxed')")
    assert texts(page, "#finding h2") == ["There is no estimate"]


@served_and_from_disk
def test_the_history_leads_to_what_changed_and_to_replaced_attempts(page, stored):
    follow(page, "nav >> text=History")
    assert texts(page, ".run .under > code") == [stored.second.result["run"], stored.first.result["run"]]
    expect(page.locator(".series circle")).to_have_count(5)

    follow(page, "text=What changed?")
    expect(page.locator("#finding")).to_contain_text("What differs between them: flags")
    assert texts(page, "#losses tbody tr")[0] == "sums/double/02 2/2 1/2"

    follow(page, "#losses tbody a")
    assert texts(page, ".attempts .badge") == ["passed"] * 3 + ["failed"] + ["passed"] * 2
    expect(page.get_by_text("replaced")).to_have_count(2)


@served_and_from_disk
def test_one_click_leads_from_a_red_cell_to_all_the_evidence(page):
    follow(page, "a.cell.failed")

    assert texts(page, "#cause h2, #cause pre") == ["the discount is a share", "exit code 0", "exit code 1"]
    assert texts(page, ".said") == [
        "Fix cart.py, so that total() takes a discount.",
        "I changed `total` to apply the discount.",
    ]
    assert texts(page, ".step[open] :is(.name, pre)") == ["read_file", "basket.py", "No such file"]
    assert texts(page, "#commands summary code")[-1] == "grep -F '1 - discount' cart.py"

    page.locator("#cause .place").click()
    expect(page.locator("#source .row.failed:target")).to_contain_text("t.check(tests, command_succeeded())")
    assert texts(page, "#source .row.passed .no") == ["11", "12"]
    assert texts(page, "#source .row:has-text('lay_out(t)') .keyword") == ["async", "def"]

    assert texts(page, "#diff summary") == [
        "cart.py modified +2 −2",
        "logo.png added",
        "notes.txt deleted −1",
    ]
    assert texts(page, "#diff .row.added") == [
        "2 + def total(prices, discount=0):",
        "3 + return round(sum(prices) - discount, 2)",
    ]

    assert texts(page, "#spans .name") == ["fix the cart", "plan", "write_file", "format", "answer"]
    whole, inner = (page.locator("#spans rect").nth(at).bounding_box() for at in (0, 3))
    assert (inner["x"] - whole["x"]) / whole["width"] == pytest.approx(0.5, abs=0.01)
    assert inner["width"] / whole["width"] == pytest.approx(0.1, abs=0.01)
    assert texts(page, "#spans .d2") == ["format"]
    expect(page.locator("#timing")).to_contain_text("agent.run")


@served_and_from_disk
def test_hostile_text_stays_text_and_the_key_is_masked(page):
    page.get_by_label("Filter by id").fill("<script>")
    expect(page.locator(EVAL_IDS)).to_have_count(1)
    follow(page, f"{EVAL_IDS} a")
    expect(page.locator("h1")).to_contain_text(SCRIPT + "&#?%")
    follow(page, ".attempts a")

    for section in ("cause", "checks", "transcript", "commands", "source", "diff", "spans", "log"):
        assert SCRIPT in page.locator(f"#{section}").text_content(), section
    assert SCRIPT in page.locator("#diff summary").text_content()
    reply = page.locator(".agent .said").text_content()
    assert "]]>{{7*7}}\\x1b[2J" in reply
    assert "\\x00" in reply
    assert "\\u202e" in reply
    assert page.locator("main :is(script, img)").count() == 0
    assert KEY not in page.content()


def test_a_patch_is_served_as_text_and_masked(stored):
    (hostile,) = (line for line in stored.first.attempts if line["experiment"] == "hostile")

    status, headers, patch = fetch(stored.homes["served"], f"/patch?id={hostile['locator']}")

    assert (status, headers.get_content_type()) == (200, "text/plain")
    assert headers["X-Content-Type-Options"] == "nosniff"
    assert SCRIPT.encode() in patch
    assert KEY.encode() not in patch


def test_the_folder_is_whole_needs_no_network_and_holds_no_key(stored):
    folder = stored.root / "pages"
    files = {str(path): path.read_text("utf-8") for path in folder.rglob("*") if path.is_file()}
    linked = {
        unquote(urljoin(name, target))
        for name, text in files.items()
        if name.endswith(".html")
        for target in re.findall(r' (?:href|src)="([^"#]+)"', text)
    }

    assert linked == set(files)
    locators = {line["locator"][1:] for line in stored.first.attempts + stored.second.attempts}
    assert {Path(name).stem for name in files if "/attempts/" in name} == locators
    assert not [name for name, text in files.items() if KEY in text]
    # A patch keeps its bytes, so that it applies.
    assert {Path(name).suffix for name in files if re.search(r"[\0\x1b\u202e]", files[name])} == {".patch"}


def test_the_keyboard_alone_reaches_a_tool_calls_input(page):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus-visible").count():
                return expect(page.locator(":focus")).to_have_css("outline-style", "solid")
        pytest.fail(f"Tab never reached {selector}")

    page.keyboard.press("Tab")
    expect(page.locator(":focus")).to_have_text("Skip to the content")
    page.keyboard.press("/")
    page.keyboard.type("t/di")
    expect(page.locator(EVAL_IDS)).to_have_text(["cart/discount"])
    tab_to("a.cell")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    tab_to("#transcript summary:has-text('write_file')")
    written = page.locator("#transcript pre", has_text="def total")
    expect(written).to_be_hidden()
    page.keyboard.press("Enter")
    expect(written).to_be_visible()


# The least WCAG contrast of any text against what is behind it, and how light the page is.
COLOURS = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
    const known = new Map();
    const light = (colour) => {
        if (known.has(colour)) return known.get(colour);
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const pixel = [...canvas.getImageData(0, 0, 1, 1).data];
        const [r, g, b] = pixel.map(value => ((value / 255 + .055) / 1.055) ** 2.4);
        return known.set(colour, .2126 * r + .7152 * g + .0722 * b + .05).get(colour);
    };
    const behind = (element) => {
        const colour = getComputedStyle(element).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? behind(element.parentElement) : light(colour);
    };
    const contrasts = [...document.querySelectorAll("body :not(svg *, option)")]
        .filter(element => [...element.childNodes].some(node => node.data?.trim()))
        .map(element => light(getComputedStyle(element).color) / behind(element));
    return [Math.min(...contrasts.map(ratio => Math.max(ratio, 1 / ratio))), behind(document.body)];
}"""


def test_every_page_fits_a_phone_and_a_desktop_and_can_be_read_in_both_schemes(browser, stored):
    url = stored.homes["served"]
    boxed = [line["locator"] for line in stored.first.attempts if line["experiment"] in ("boxed", "hostile")]
    targets = ["", "compare", "history", f"run?id={stored.first.result['run']}", "eval?id=sums/double/13"]
    with tab(browser) as page:
        for target in [*targets, *(f"attempt?id={locator}" for locator in boxed)]:
            assert page.goto(url + target).ok
            for scheme, width in (("dark", 1280), ("light", 360)):
                page.emulate_media(color_scheme=scheme)
                page.set_viewport_size({"width": width, "height": 300})
                contrast, lightness = page.evaluate(COLOURS)

                assert page.evaluate("document.documentElement.scrollWidth") <= width, target
                assert contrast >= 4.5, (target, scheme)
                assert (lightness > 0.5) == (scheme == "light")


def test_the_choices_of_scheme_and_language_are_remembered(browser, stored):
    with tab(browser, color_scheme="light") as page:
        page.goto(stored.homes["served"])
        page.get_by_label("Switch between light and dark").press("Enter")
        follow(page, "[data-language]")
        follow(page, "nav >> text=对比")

        assert page.evaluate(COLOURS)[1] < 0.5
        assert page.locator("html").get_attribute("lang") == "zh-Hans"
        assert texts(page, "#finding h2") == ["B 优于 A"]


def test_served_filters_work_without_javascript(browser, stored):
    with tab(browser, java_script_enabled=False) as page:
        page.goto(stored.homes["served"])
        page.get_by_label("Filter by id").fill("cart")
        with page.expect_navigation():
            page.keyboard.press("Enter")

        assert texts(page, EVAL_IDS) == ["cart/discount"]


WAITING = """
    import asyncio
    import os

    from proveout import evaluation

    @evaluation(cases=[{"n": n} for n in range(3)])
    async def step(t, case):
        while not os.path.exists(f"go{case['n']}"):
            await asyncio.sleep(0.05)
        assert case["n"] != 1
"""


def test_an_open_page_follows_a_run_from_before_there_is_a_store(browser, project):
    project.write("evals/slow.py", WAITING)
    project.write(
        "experiments/x.py", "import proveout\nexperiment = proveout.Experiment(agent=lambda m, c: m)"
    )
    with tab(browser) as page:
        with viewer(project) as url:
            page.goto(url)
            expect(page.get_by_text("There are no results yet")).to_be_visible()
            assert not (project.root / ".proveout" / "results.db").exists()

            project.write("go0", "")
            run = project.start("run", "--json")
            expect(page.locator("#live")).to_contain_text("1 of 3 attempts")
            page.get_by_label("Filter by id").fill("step")

            project.write("go1", "")
            expect(page.locator("#live")).to_contain_text("2 of 3 attempts")
            expect(page.locator("#grid .cell")).to_have_text(["passed", "failed"])
            expect(page.locator(":focus")).to_have_value("step")
            page.locator("a.cell.failed").focus()

            project.write("go2", "")
            project.finish(run)
            expect(page.locator(".running")).to_have_count(0)
            expect(page.locator(".rate b")).to_have_text("66.7%")
            expect(page.locator(":focus")).to_have_text("failed")
        expect(page.get_by_text("The viewer has stopped")).to_be_visible()
        with viewer(project, "--port", str(urlsplit(url).port)):
            for _ in range(2):
                assert page.wait_for_event("response").status == 403
            expect(page.get_by_text("The viewer has stopped")).to_be_visible()
