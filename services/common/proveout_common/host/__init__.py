"""This process and its machine: logs, other processes, and the installed version."""
