"""The kinds of run, each a class behind one interface."""
