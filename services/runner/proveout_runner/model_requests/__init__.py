"""The path that each of an attempt's model requests takes. Start at `path.py`, which calls the rest:

    clock.py          takes the waits for the pace off the attempt's time
    reading.py        finds the answer and the error in a response
    metering.py       prices and records a request, and adds up each turn

Those that read bodies are imported at the first request, since many agents make none.
"""
