import pytest

from proveout import load_cases


@pytest.fixture
def load(tmp_path):
    def load(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_cases(tmp_path / name, **options)

    return load


@pytest.fixture
def refusal(load):
    """The message for a file that is not read, from the file's name on."""

    def refusal(name, content):
        with pytest.raises(ValueError, match=name) as raised:
            load(name, content)
        return name + str(raised.value).partition(name)[2]

    return refusal
