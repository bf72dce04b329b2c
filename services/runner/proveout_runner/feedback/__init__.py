"""Folds what happens in a run into what its watchers see."""
