import base64
import hashlib
import json
import os
import subprocess
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout_common.matching.previews import excerpt
from proveout_protos.model_pb2 import (
    Attempt,
    Check,
    Command,
    Diff,
    Event,
    Evidence,
    FileChange,
    Judgement,
    Reply,
    Span,
    Turn,
    TurnChanges,
)
from proveout_runner.evidence.masking import Masker

KEY = "sk-test-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c4d3e2f1a"
AWKWARD = 'p/ä"ss w\\0rd+?>~~'


@pytest.fixture
def masker():
    return Masker({"JUDGE": KEY, "DB_PASSWORD": AWKWARD, "PIN_SECRET": "1234567890"}, ["JUDGE", "UNSET"])


@pytest.mark.parametrize(
    "name",
    ["OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "apiKey", "npm_config_authToken"],
)
def test_a_variable_named_like_a_secret_is_masked(name):
    assert Masker({name: "correct-horse"}, []).text("a correct-horse b") == "a [masked] b"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "100000000"),
        ("SSH_AUTH_SOCK", "/tmp/ssh-4821/agent.77"),
        ("GIT_AUTHOR_EMAIL", "ada99@example.com"),
        ("PWD", "/no/such/Folder1"),
        ("SORT_KEY", "created_at"),
        ("API_KEY_ENV", "OPENAI_API_KEY"),
        ("KEYBOARD", "Dvorak-2000"),
        ("GOOGLE_APPLICATION_CREDENTIALS", os.path.abspath(__file__)),
        ("DATABASE_URL", "postgres://postgres:postgres@db/app"),
        ("OPENAI_API_KEY", "ollama"),
        ("OPENAI_API_KEY", ""),
    ],
)
def test_an_ordinary_setting_masks_nothing(name, value):
    assert Masker({name: value}, ["OPENAI_API_KEY"]).text(f"a {value} b") == f"a {value} b"


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DATABASE_URL", "postgres://app:Xy7pQ2zz@db/app", "Xy7pQ2zz"),
        ("AUTHORIZATION", "Bearer abc123def", "abc123def"),
        ("STRIPE_KEY", " rk_9x8y7z\n", "rk_9x8y7z"),
        ("PRIVATE_KEY", "-----BEGIN KEY-----\nMIIEvQIBADANBg\nkqhkiG9w0BAQEF\n", "kqhkiG9w0BAQEF"),
    ],
)
def test_a_secret_is_learnt_from_within_a_value(masker, name, value, secret):
    assert masker.text(secret) == secret
    masker.learn({name: value})
    assert masker.text(secret) == "[masked]"


def test_a_value_that_is_not_utf8_is_masked():
    assert Masker({"A_TOKEN": "abcd\udcffefgh"}, []).text("abcd\ufffdefgh") == "[masked]"


@pytest.mark.parametrize(
    "spell",
    [
        str,
        quote,
        quote_plus,
        lambda text: json.dumps(text)[1:-1],
        lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/"),
        lambda text: json.dumps(json.dumps(text))[3:-3],
    ],
)
def test_escaped_and_quoted_forms_are_masked(masker, spell):
    assert masker.text(f"<{spell(AWKWARD)}>") == "<[masked]>"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "u", "u:"])
@pytest.mark.parametrize("secret", [KEY, AWKWARD])
def test_a_secret_anywhere_within_base64_is_masked(masker, encode, before, secret):
    head, tail = masker.text(encode(f"{before}{secret}\n".encode()).decode()).split("[masked]")
    assert len(head) <= 3 and len(tail) <= 5


def test_a_long_key_that_was_cut_short_is_masked(masker):
    assert masker.text(f"{KEY[:30]}… and …{KEY[-25:]}") == "[masked]… and …[masked]"


def test_secrets_that_overlap_leave_no_part_behind():
    masker = Masker({"A_TOKEN": "aaaa1111bbbb", "B_TOKEN": "bbbb2222cccc", "C_TOKEN": "aaaa1111"}, [])
    assert masker.text("<aaaa1111bbbb2222cccc>") == "<[masked]>"


def test_every_text_of_a_message_is_masked(masker):
    def evidence(secret):
        return Evidence(
            turns=[Turn(reply=Reply(text=f"key: {secret}", events=[Event(text=secret)]))],
            commands=[Command(argv=["echo", secret], stdout=f"{secret}\n{secret}")],
            checks=[Check(seen=secret, judgement=Judgement(score=0, reasoning=secret))],
            diff=Diff(files=[FileChange(path=secret, raw_path=b"\xff" + secret.encode())]),
            log=["clean", secret],
            sources={f"{secret}.py": "digest"},
        )

    masked = evidence(KEY)
    masker.message(masked)
    assert masked == evidence("[masked]")


def test_ids_stay_and_map_keys_keep_their_values(masker):
    attempt = Attempt(eval="pin/1234567890", locator="@1234567890", scores={KEY: 0.5, AWKWARD: 1})
    span = Span(span_id="abc1234567890abc", name="1234567890")
    masker.message(attempt)
    masker.message(span)
    assert (attempt.eval, attempt.locator) == ("pin/1234567890", "@1234567890")
    assert sorted(attempt.scores.values()) == [0.5, 1]
    assert all(name.startswith("[masked]") for name in attempt.scores)
    assert span == Span(span_id="abc1234567890abc", name="[masked]")


def test_json_stays_json(masker):
    event = Event(input_json=json.dumps({KEY: [1234567890, AWKWARD, 1.5, None, f"\ud800{KEY}"]}))
    masker.message(event)
    assert json.loads(event.input_json) == {"[masked]": ["[masked]", "[masked]", 1.5, None, "\ud800[masked]"]}


PRINTABLE = st.characters(categories=["L", "N", "P", "S"])


@given(secret=st.text(PRINTABLE, min_size=9, max_size=50), around=st.text(max_size=20), escaped=st.booleans())
def test_no_secret_survives_in_json(secret, around, escaped):
    secret = f"k{secret}"
    event = Event(input_json=json.dumps([around + secret + around, 0], ensure_ascii=escaped))
    Masker({"KEY": secret}, ["KEY"]).message(event)
    text, number = json.loads(event.input_json)
    assert secret not in text and "[masked]" in text and number == 0


def git(folder, *args, stdin=None):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    return subprocess.run(
        ["git", *args], cwd=folder, input=stdin, env=env, check=True, capture_output=True
    ).stdout


def mask_change(masker, folder, before, after):
    """Leaves the folder as it was before, and returns the masked evidence and blobs."""

    def lay_out(files):
        for path in folder.glob("[!.]*"):
            path.unlink()
        for name, content in files.items():
            (folder / name).write_bytes(content)
        git(folder, "add", "-A")
        return git(folder, "write-tree").decode().strip()

    git(folder, "init")
    new, old = lay_out(after), lay_out(before)
    patch = git(folder, "diff", "--binary", "--no-renames", old, new)
    digests = {data: hashlib.sha256(data).hexdigest() for data in (patch, *after.values())}
    files = [FileChange(path=name, sha256=digests[data], size=len(data)) for name, data in after.items()]
    evidence = Evidence(diff=Diff(files=files, turns=[TurnChanges(files=files)], patch_sha256=digests[patch]))
    evidence.sources["evals/a.py"] = files[0].sha256
    blobs = {digest: data for data, digest in digests.items()}
    masker.blobs(evidence, blobs)
    return evidence, blobs


def test_a_masked_patch_rebuilds_the_masked_files(masker, tmp_path):
    key = KEY.encode()
    before = {"edited.txt": b"one\r\n", "edited.bin": b"\0old"}
    after = {
        "edited.txt": b"one\r\nkey=" + key,
        "edited.bin": b"\0\xff" + key * 9,
        "added.bin": bytes(range(256)) + key,
        "clean.bin": b"\0clean",
    }
    evidence, blobs = mask_change(masker, tmp_path, before, after)
    assert all(
        hashlib.sha256(data).hexdigest() == digest and key not in data for digest, data in blobs.items()
    )
    git(tmp_path, "apply", stdin=blobs[evidence.diff.patch_sha256])
    assert evidence.diff.turns[0].files == evidence.diff.files
    assert evidence.sources["evals/a.py"] == evidence.diff.files[0].sha256
    for change in evidence.diff.files:
        expected = after[change.path].replace(key, b"[masked]")
        assert (tmp_path / change.path).read_bytes() == blobs[change.sha256] == expected
        assert change.size == len(expected)


def test_a_binary_files_old_content_is_masked_too(masker, tmp_path):
    evidence, blobs = mask_change(masker, tmp_path, {"a.bin": b"\0" + KEY.encode()}, {"a.bin": b"\0new"})
    patch = blobs[evidence.diff.patch_sha256]
    git(tmp_path, "apply", stdin=patch)
    assert (tmp_path / "a.bin").read_bytes() == b"\0new"
    (tmp_path / "masked").write_bytes(b"\0[masked]")
    old, masked = patch.split(b"index ")[1][:40], git(tmp_path, "hash-object", "masked").strip()
    git(tmp_path, "apply", "--reverse", stdin=patch.replace(old, masked))
    assert (tmp_path / "a.bin").read_bytes() == b"\0[masked]"


def test_a_binary_delta_that_holds_a_secret_is_left_out(masker, tmp_path):
    old = b"\0" + hashlib.shake_128().digest(5000)
    evidence, blobs = mask_change(masker, tmp_path, {"a.bin": old}, {"a.bin": old + KEY.encode()})
    assert blobs[evidence.diff.patch_sha256].endswith(b"\nBinary files differ\n")


def test_a_clean_patch_is_untouched(masker, tmp_path):
    change = ({"a.bin": b"\0old", "gone.bin": b"\0gone"}, {"a.bin": b"\0new", "b.txt": b"text\n"})
    assert mask_change(masker, tmp_path, *change) == mask_change(Masker({}, []), tmp_path, *change)


def test_a_password_that_a_preview_cut_at_its_punctuation_is_masked():
    password = "Qq1!w@2e#3r$4t%5y^6&u"
    text = f"it is {password} now"
    check = Check(expected=excerpt(text, 0, 23), seen=excerpt(text, 12, 99), name="and so on…")
    Masker({"DB_PASSWORD": password}, []).message(check)
    assert (check.expected, check.seen, check.name) == ("it is [masked]…", "…[masked] now", "and so on…")
