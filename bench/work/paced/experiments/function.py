import os

from openai import AsyncOpenAI

from proveout import Experiment

STEPS = int(os.environ["BENCH_STEPS"])
client = AsyncOpenAI()


async def mine(message: str) -> str:
    messages = [{"role": "user", "content": message}]
    for _ in range(STEPS):
        answer = (await client.chat.completions.create(model="gpt-4o", messages=messages)).choices[0].message
        messages += [{"role": "assistant", "content": answer.content}, {"role": "user", "content": message}]
    return answer.content


experiment = Experiment(agent=mine, model="gpt-4o")
