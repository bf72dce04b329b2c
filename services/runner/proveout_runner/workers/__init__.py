"""The runner's side of the workers: their streams, pools and supervision."""
