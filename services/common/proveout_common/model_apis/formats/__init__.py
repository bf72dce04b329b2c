"""The wire formats of model APIs, one module for each. Nothing here raises, whatever it is given.

`paths.py` guesses the format from a URL, and `reading.py` reads a body into a `Request` or an `Answer`.
Both give a conversation as items: the fields of events, as `message_lists.py` reads them.
"""
