"""The agents that an experiment can have, with a module or a folder for each.

Each implements `attempt.agent.Agent`. `registry.py` lists them, and agents.proto has their options.
"""
