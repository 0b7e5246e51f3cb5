"""A wrong policy names the file, the key and the mend."""

import re
from pathlib import Path

import pytest

from gateway import PolicyError, load_policy
from gateway.policy.loading import presets
from gateway.policy.schema import Policy

ROOT = Path(__file__).parents[1]
SOUND = "version: 1\nmonitors:\n  guard: {kind: builtin}\ninput: {monitor: guard}\n"
REMOTE = "kind: moderation, url: 'http://127.0.0.1:1/v1'"

WRONG = [
    (SOUND + "ouput: {monitor: guard}", "ouput: unknown key; did you mean 'output'?"),
    (SOUND + "Mode: shadow", "Mode: unknown key; did you mean 'mode'?"),
    (SOUND + "output: {monitor: guard, treshold: 1}", "output.treshold: unknown key; did you mean"),
    (SOUND + "output: {monitor: guard, threshold: 50}", "output.threshold: should be less than"),
    (SOUND + "output: {monitor: guard, threshold: .nan}", "output.threshold: should be"),
    (SOUND + "output: {monitor: guard, threshold: true}", "output.threshold: should be a number"),
    (SOUND + "output: {monitor: guard, threshold: 0,5}", "output.5: unknown key"),
    (SOUND + "output: {monitor: gaurd}", "output.monitor: 'gaurd' is not under monitors"),
    (SOUND + "output: guard", "output: should hold keys and values"),
    (SOUND + "on_error: ignore", "on_error: should be 'block' or 'pass'"),
    (SOUND + "allow_unchecked: image", "allow_unchecked: should be a list"),
    (SOUND + "limits: {body_bytes: 10MB}", "limits.body_bytes: should be a whole number"),
    (SOUND + "upstream: {url: 'localhost:8000'}", "upstream.url: write a base URL"),
    (SOUND + "upstream: {url: 'http://a/v1/chat/completions'}", "upstream.url: leave the route"),
    (SOUND + "input: {monitor: guard}", 'line 5: found duplicate key "input"'),
    (SOUND + "block:\n\tstyle: error", "line 6: "),
    (SOUND.replace("builtin", "magic"), "monitors.guard.kind: 'magic' is unknown; use one of"),
    (SOUND.replace("kind: builtin", ""), "monitors.guard.kind: missing"),
    (SOUND.replace("builtin", "moderation"), "monitors.guard.url: missing"),
    (SOUND.replace("kind: builtin", f"{REMOTE}, modle: a"), "guard.modle: unknown key; did you"),
    (SOUND.replace("version: 1", "version: 2"), "version: should be 1"),
    (SOUND.replace("version: 1", ""), "version: missing; add 'version: 1'"),
    ("", "expected the keys version, monitors and input"),
    ("a: " + "[" * 5000, "not readable as YAML"),
]


@pytest.fixture
def load(tmp_path):
    def load_text(text, encoding="utf-8"):
        (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
        return load_policy(tmp_path / "mine.yaml")

    return load_text


@pytest.mark.parametrize(("text", "message"), WRONG, ids=[message for _, message in WRONG])
def test_r13_a_setting_that_cannot_be_honoured_is_refused(load, text, message):
    with pytest.raises(PolicyError, match=rf"mine\.yaml: .*{re.escape(message)}"):
        load(text)


@pytest.mark.parametrize(
    "line",
    [
        "upstream: {api_key_env: sk-SECRET}",
        "upstream: {api_key: sk-SECRET}",
        "upstream: {url: 'http://me:sk-SECRET@127.0.0.1/v1'}",
        "upstream: {url: 'http://me:sk-SECRET/v1'}",
        "upstream: {api_key_env: sk-SECRET, api_key_env: sk-SECRET}",
        "upstream: {api_key_env: sk-SECRET",
    ],
)
def test_a_pasted_key_is_not_repeated_in_the_error(load, line):
    with pytest.raises(PolicyError) as raised:
        load(SOUND + line)
    assert "SECRET" not in str(raised.value)


def test_a_missing_file_lists_the_presets():
    with pytest.raises(PolicyError, match=r"nope\.yaml: No such file.*builtin-shadow"):
        load_policy("nope.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_policy(load, encoding):
    assert load(SOUND.replace("\n", "\r\n"), encoding) == load(SOUND)


def test_letter_case_of_a_choice_does_not_matter(load):
    typed = SOUND.replace("builtin", "Builtin") + "mode: Shadow\non_error: PASS"
    assert load(typed) == load(SOUND + "mode: shadow\non_error: pass")


def test_quoted_numbers_and_emptied_sections_are_read_as_meant(load):
    typed = SOUND + "cache: {entries: '5'}\nblock:\n  # style: error\nlimits:\n  messages:"
    assert load(typed) == load(SOUND + "cache: {entries: 5}")


def test_a_relative_folder_is_found_beside_the_policy(load, tmp_path):
    policy = load(SOUND.replace("builtin", "builtin, backbone_dir: minilm"))
    assert policy.monitors["guard"].backbone_dir == tmp_path / "minilm"


def test_the_hash_follows_meaning_not_layout(load):
    assert load(SOUND).digest() == load(f"# Mine\nmode: enforce\n{SOUND}").digest()
    assert load(SOUND).digest() != load(SOUND + "on_error: pass").digest()


@pytest.mark.parametrize("name", presets())
def test_presets_load_by_name(name):
    assert load_policy(name) == load_policy(ROOT / "policies" / f"{name}.yaml")


def test_the_policies_in_the_docs_load(load):
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    examples = [
        text for page in pages for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    ]
    assert [load(text).version for text in examples] == [1] * len(examples) != []


def test_every_key_is_documented():
    schema, page = Policy.model_json_schema(), (ROOT / "docs/policy.md").read_text()
    keys = {key for section in [schema, *schema["$defs"].values()] for key in section["properties"]}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`.]", page)} == set()
