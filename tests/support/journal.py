"""Lets a test's evals and agents write down what they did, and wait for the test's word."""

JOURNAL_MODULE = """
    import asyncio, os

    FOLDER = {folder!r}

    def note(*words):
        with open(os.path.join(FOLDER, "journal"), "a") as file:
            file.write(" ".join(map(str, words)) + "\\n")

    async def until(signal):
        while not os.path.exists(os.path.join(FOLDER, signal)):
            await asyncio.sleep(0.01)

    def give(signal):
        open(os.path.join(FOLDER, signal), "w").close()
"""


class Journal:
    """The project's code says `from journal import note, until, give`."""

    def __init__(self, project):
        self._folder = project.root.parent / "journal"
        self._folder.mkdir()
        (self._folder / "journal").touch()
        project.write("journal.py", JOURNAL_MODULE.format(folder=str(self._folder)))

    @property
    def lines(self):
        return (self._folder / "journal").read_text().splitlines()

    def give(self, signal):
        (self._folder / signal).touch()

    def clear(self):
        (self._folder / "journal").write_text("")
