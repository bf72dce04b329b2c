"""A replay of trials 0 and 1."""

from replay import replay

from proveout import Experiment

experiment = Experiment(agent=replay, runs=2, flags={"first_trial": 0}, description=__doc__)
