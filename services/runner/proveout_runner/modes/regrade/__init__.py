"""Regrading: a stored attempt's turns stand in for the agent, for as long as that is provably the same."""
