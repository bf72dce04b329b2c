"""The pipeline that every run takes: it drives the planner and the scheduler, and does what they decide."""
