"""The objects of `--json`, which `Client` and reporters get too."""
