"""A replay of trials 2 and 3."""

from replay import replay

from proveout import Experiment

experiment = Experiment(agent=replay, runs=2, flags={"first_trial": 2}, description=__doc__)
