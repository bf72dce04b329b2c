"""A project whose scripted coding agent leaves all kinds of evidence: diffs, spans, costs and errors."""

from tests.support.otlp import EXPORTER

AGENT = r"""
    from exporter import export
    from proveout import Event, Reply, Usage, agent

    GOOD = "def total(prices, discount=0):\n    return round(sum(prices) * (1 - discount), 2)\n"
    BAD = "def total(prices, discount=0):\n    return round(sum(prices) - discount, 2)\n"

    async def edit(ctx):
        model, tool = {"gen_ai.request.model": ctx.model}, {"gen_ai.operation.name": "execute_tool"}
        export(
            ctx,
            (1, 0, "fix the cart", 0, 10, {}),
            (2, 1, "plan", 0, 4, model),
            (3, 1, "write_file", 4, 7, tool),
            (4, 3, "format", 5, 6, {}),
            (5, 1, "answer", 7, 10, model),
        )
        text = GOOD if ctx.flags["skill"] > 5 else BAD
        await ctx.sandbox.write("cart.py", "# In dollars.\n" + text)
        await ctx.sandbox.shell(r"rm notes.txt; printf '\211PNG\0' > logo.png")
        return [
            Event("thinking", text="The discount is never applied."),
            Event("action.called", name="read_file", call_id="a", input={"path": "basket.py"}),
            Event("action.called", name="write_file", call_id="b", input={"path": "cart.py", "text": text}),
            Event("action.result", call_id="b", output={"written": len(text)}),
            Event("action.result", call_id="a", output="No such file", status="failed"),
        ]

    @agent
    async def coder(message, ctx):
        spent = {"cost": ctx.flags["price"], "usage": Usage(input=1200, output=340)}
        if message.startswith("Fix"):
            return Reply("I changed `total` to apply the discount.", events=await edit(ctx), **spent)
        number = int(message.split()[-1])
        if number == 13 and ctx.flags["skill"] < 5:
            raise ConnectionError("the model is overloaded")
        return Reply(str(number * 2 if number % 10 + ctx.attempt < ctx.flags["skill"] else number), **spent)
"""

CART = r"""
    from proveout import evaluation
    from proveout.expect import command_succeeded, includes

    async def lay_out(t):
        await t.sandbox.write("cart.py", "# In dollars.\ndef total(prices):\n    return sum(prices)\n")
        await t.sandbox.write("notes.txt", "Discounts are missing.\n")

    @evaluation(setup=lay_out)
    async def discount(t):
        turn = await t.send("Fix cart.py, so that total() takes a discount.")
        t.check(turn.text, includes("discount"))
        t.called_tool("write_file")
        tests = await t.sandbox.shell("grep -F '1 - discount' cart.py")
        t.check(tests, command_succeeded()).named("the discount is a share")
"""

SUMS = """
    from proveout import evaluation
    from proveout.expect import equals

    @evaluation(cases=[{"id": f"{n:02}"} for n in range(60)], key="id")
    async def double(t, case):
        turn = await t.send(f"Double {case['id']}")
        t.check(turn.text, equals(str(int(case["id"]) * 2)))
"""


def write_experiment(project, name, *, skill, price, more):
    project.write(
        f"experiments/{name}.py",
        f"""
        from coder import coder
        from proveout import Experiment, sandboxes

        flags = {{"skill": {skill}, "price": {price}}}
        experiment = Experiment(agent=coder, model="{name}-1", flags=flags, {more})
        """,
    )


def write_project(project):
    """`large` passes 9 in 10 sums at the first try and 8 at the second. `small` passes 4 and 3."""
    project.write("exporter.py", EXPORTER)
    project.write("coder.py", AGENT)
    project.write("evals/cart.py", CART)
    project.write("evals/sums.py", SUMS)
    write_experiment(project, "large", skill=9, price=0.04, more="runs=2, evals=['sums']")
    write_experiment(project, "small", skill=4, price=0.005, more="runs=2, evals=['sums']")
    write_experiment(project, "boxed", skill=4, price=None, more="sandbox=sandboxes.local(), evals=['cart']")
