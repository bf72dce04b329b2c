"""The kinds of run, each a class with the interface in run/mode.py. service.py picks one for each request."""
