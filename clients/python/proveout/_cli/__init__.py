"""The command line: a module for each command, and output/ for what their output shares.

`main` parses the arguments by the table in `grammar`, and only then imports the one command that they name.
"""
