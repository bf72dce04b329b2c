"""What an attempt records: how it is priced, traced, masked and cut before it is stored, and how it is read.

`views.py` is the one home of what readers are shown: the transcript, marked source, timeline and patch.
"""
