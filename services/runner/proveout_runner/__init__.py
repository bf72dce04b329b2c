"""The runner: it plans, schedules and runs attempts, gives verdicts and stores them."""
