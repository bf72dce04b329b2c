"""A real model on the same evals, through any OpenAI-compatible endpoint. This one costs money.

Put OPENAI_API_KEY in .env, and OPENAI_BASE_URL and MODEL too if you want others. Then:

    proveout run model humaneval/solve/HumanEval/0
"""

import os
import re

import httpx

from proveout import AgentContext, Experiment, ExperimentFatalError, Reply, Usage, agent
from proveout.sandboxes import local


@agent
async def ask_model(message: str, ctx: AgentContext) -> Reply:
    key = os.environ.get("OPENAI_API_KEY")
    if not key:
        raise ExperimentFatalError("Set OPENAI_API_KEY, in the environment or in .env.")
    stub = await ctx.sandbox.read("solution.py")
    prompt = f"{message} Reply with the whole file, in one code block.\n\n```python\n{stub}```"
    async with httpx.AsyncClient(base_url=ctx.flags["base_url"], timeout=110) as client:
        response = await client.post(
            "/chat/completions",
            headers={"Authorization": f"Bearer {key}"},
            json={"model": ctx.model, "messages": [{"role": "user", "content": prompt}]},
        )
    # proveout retries a rate limit, and halts the experiment on a rejected key.
    answer = response.raise_for_status().json()
    text = answer["choices"][0]["message"]["content"] or ""
    blocks = re.findall(r"```\w*\n(.*?)```", text, re.DOTALL)
    await ctx.sandbox.write("solution.py", blocks[-1] if blocks else text)

    tokens = answer["usage"]
    cached = (tokens.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
    usage = Usage(
        input=tokens["prompt_tokens"] - cached, cache_read=cached, output=tokens["completion_tokens"]
    )
    return Reply(text, usage=usage)


experiment = Experiment(
    agent=ask_model,
    model=os.environ.get("MODEL", "gpt-5-mini"),
    flags={"base_url": os.environ.get("OPENAI_BASE_URL", "https://api.openai.com/v1")},
    sandbox=local(network=False),
    budget=2.0,
    description="A real model, asked once for each task.",
)
