"""A replay of trials 0 to 3."""

from replay import replay

from proveout import Experiment

experiment = Experiment(agent=replay, runs=4, flags={"first_trial": 0}, description=__doc__)
