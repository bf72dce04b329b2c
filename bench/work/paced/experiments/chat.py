from proveout import Experiment
from proveout.agents import chat

experiment = Experiment(agent=chat(), model="gpt-4o")
