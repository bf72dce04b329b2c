import base64
import hashlib
import json
import os
import re
import subprocess
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proveout_common.matching.previews import excerpt
from proveout_common.text.secrets import without_secrets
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
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=checkout2,service.version=2024.11.05-rc1"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-model=gpt-4o-2024-08-06,content-type=application/json"),
        ("SEARCH_URL", "https://a.test/find?sort_key=created_at&max_tokens=100000000&api-version=2024-10-21"),
        ("GENERATION", '{"eos_token": "<|endoftext|>", "api_key": "${MY_API_KEY2}"}'),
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
        ("DATABASE_URL", "postgres://app:Xy7%40Q2zz@db/app", "Xy7@Q2zz"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=red,x-api-key=hunter2-hunter2", "hunter2-hunter2"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20dXNlcjpwYXNz%3D,a=b", "dXNlcjpwYXNz="),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-honeycomb-team=4f9a8b7c6d5e4f3a", "4f9a8b7c6d5e4f3a"),
        ("ANTHROPIC_CUSTOM_HEADERS", "X-Team: red\nProxy-Authorization: Bearer abc123def", "abc123def"),
        ("SEARCH_URL", "https://a.test/find?q=1&api_key=Zz9-plural&page=2", "Zz9-plural"),
        ("BLOB_URL", "https://a.test/b?sv=2024-11-04&sig=k3J%2Bq9", "k3J+q9"),
        ("STORAGE", "AccountName=shop;AccountKey=bXkga2V5+/9==;EndpointSuffix=a.test", "bXkga2V5+/9=="),
        ("ODBC", "Server=db;Uid=app;Pwd={semi;colon 1};", "semi;colon 1"),
        ("PG", "host=db user=app password='two words 2'", "two words 2"),
        ("JAVA_OPTS", "-Xmx2g -Dstore.password=Chang3-it --token=t0ken-value", "Chang3-it"),
        ("SERVICE", '{"user": "app", "client_secret": "s3cret,value"}', "s3cret,value"),
        ("REMOTE", "https://4f9a8b7c6d5e4f3a@git.test/a.git", "4f9a8b7c6d5e4f3a"),
        ("ALERTS", "https://a.test/api/webhooks/12/4f9a8b7c6d5e4f3a2b1c-Xy", "4f9a8b7c6d5e4f3a2b1c-Xy"),
        ("AUTHORIZATION", "Bearer abc123def", "abc123def"),
        ("STRIPE_KEY", " rk_9x8y7z\n", "rk_9x8y7z"),
        ("PRIVATE_KEY", "-----BEGIN KEY-----\nMIIEvQIBADANBg\nkqhkiG9w0BAQEF\n", "kqhkiG9w0BAQEF"),
    ],
)
def test_a_secret_is_learnt_from_within_a_value(masker, name, value, secret):
    assert masker.text(secret) == secret
    masker.learn({name: value})
    assert masker.text(secret) == "[masked]"


def test_what_is_left_of_a_value_changes_with_its_host_and_not_with_its_key():
    first, rotated, moved = (
        without_secrets("SEARCH_URL", f"https://{host}/?api_key={key}")
        for host, key in [("a.test", "first-key-1"), ("a.test", "other-key-2"), ("b.test", "first-key-1")]
    )
    assert first == rotated != moved


def noise(size):
    """Made here, so that no scanner of repositories takes this file for a leak."""
    return re.sub(r"\W", "7", base64.b64encode(hashlib.shake_128(b"noise").digest(size)).decode())[:size]


@pytest.mark.parametrize(
    ("frame", "secret"),
    [
        *(
            (frame, f"sk-proj-{noise(30)}_-{noise(60)}")
            for frame in ("{}", "密钥是{}。", '"a\\n{}"', "next=%22{}%22", "\x1b[31m{}\x1b[0m")
        ),
        *(
            ("It is {}.", prefix + noise(size))
            for prefix, size in [("sk-ant-api03-", 95), ("sk-", 32), ("ghp_", 36), ("AIza", 35), ("hf_", 34)]
        ),
        *(("It is {}.", prefix + noise(32)) for prefix in ("tvly-dev-", "lsv2_pt_")),
        ("It is {}.", "e2b_" + hashlib.shake_128(b"noise").hexdigest(20)),
        ("GET https://a.test/?apikey={}&t=Up", "1a2b3c4d"),
        ("GET https://a.test/?q=1&api_key={}", "QWERTYUIOPASDFGH"),
        ("id {}", "AKIA" + noise(16).upper()),
        ("jwt {}", f"eyJ{noise(20)}.eyJ{noise(40)}.{noise(43)}"),
        ("GET https://a.test/v1?q=1&api_key={}&page=2", "plain-secret-1"),
        ("GET https://a.test/v1?key={}", noise(32)),
        ("mongodb+srv://app:{}@db.test/app", "Xy7pQ2zz"),
        ("curl -H 'Authorization: Bearer {}'", noise(40)),
        ("aws_secret_access_key = {}\n", noise(40)),
        ('{{"x-api-key": "{}"}}', noise(32)),
        ("export DEPLOY_TOKEN={}\n", noise(32)),
        ("+-----BEGIN RSA PRIVATE KEY-----\n+{0}\n+{0}\n+-----END RSA PRIVATE KEY-----\n", noise(64)),
        ('"-----BEGIN PRIVATE KEY-----\\n{0}\\n{0}\\n-----END PRIVATE KEY-----"', noise(64)),
    ],
)
def test_a_key_that_no_variable_holds_is_known_by_its_shape(frame, secret):
    masker, event = Masker({}, []), Event(text=frame.format(secret), name="next")
    assert masker.may_change(event.SerializeToString(), {})
    masker.message(event)
    assert event.text == frame.format("[masked]")


@pytest.mark.parametrize(
    "text",
    [
        "task-0123456789abcdef0123456789abcdef and disk-admin-0123456789abcdef012345",
        "class='sk-admin-settings-and-permissions-page'",
        "client = OpenAI(api_key=settings.openai_api_key_v2)",
        "https://a.test/?api_key={API_KEY_NUMBER_1}&page_token=0123456789abcdef0123&key=reports",
        "postgres://app:${DB_PASSWORD_1}@db postgres://postgres:postgres@db",
        '{"url":"http://localhost:8080","email":"ada@a.test"}',
        "commit: 4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c4d3e2f1a",
        'if line == "-----BEGIN PRIVATE KEY-----": raise UnsupportedAlgorithmError(line, "is not read")',
    ],
)
def test_text_that_only_resembles_a_key_stays(text):
    assert Masker({}, []).text(text) is text


def test_a_key_known_by_its_shape_is_masked_where_it_is_cut_or_encoded_too():
    key = f"sk-proj-{noise(120)}"
    whole = Evidence(log=[key, base64.b64encode(key.encode()).decode()[:100]])
    cut = Check(seen=f"…{key[-70:]} is it")
    Masker({}, []).message(cut, whole)
    assert (cut.seen, whole.log) == ("…[masked] is it", ["[masked]", "[masked]"])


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
