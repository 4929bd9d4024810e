import base64
import json
import random
import re
import textwrap

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.client import Publisher
from relay.client.keys import FORMATS, mask_keys
from relay.client.masking import Mask
from relay.core import calls
from relay.dialects.facts import Asked
from relay.display.arguments import likeness
from relay.text import MASK
from relay.views import ApprovalView
from tests.support import free_port

# Put together here, so that no scanner takes this file for a leak.
BEGIN, END = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
TAIL = "Q7w2Er9Ty4Ui1Op6As3Df8Gh5Jk0Lz2Xc4Vb"
KEYS = [
    *(prefix + TAIL for prefix in ("sk-ant-api03-", "sk-proj-", "sk-", "ghp_", "github_pat_11A_", "glpat-")),
    *(prefix + TAIL for prefix in ("xoxb-12-34-", "sk_live_", "npm_", "hf_", "AIza", "pypi-AgE")),
    "AKIA" + TAIL.upper()[:16],
    "relay_decide_" + "0f" * 16,
]


def key_lines(seed, width=64):
    return textwrap.wrap(base64.b64encode(random.Random(seed).randbytes(1190)).decode(), width)


def cleaned(value):
    return json.loads(Mask(None, keys=True).clean(json.dumps(value).encode()))


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize(
    "around", ["{}", "K='{}';ls", "a\\n{}\\n", "?k%3D{}&b", "%3d{}", "k\\u003d{}", "\x1b[32m{}\x1b[0m"]
)
def test_a_key_is_masked_and_nothing_beside_it(key, around):
    assert cleaned({"text": around.format(key)}) == {"text": around.format(MASK)}


def test_keys_are_masked_only_on_request_and_in_any_json_spelling():
    line = b'{"text":"\\u0067hp_%b"}' % TAIL.encode()
    assert Mask(None).clean(line) == line
    assert Mask(None, keys=True).clean(line) == b'{"text":"[masked]"}'


def test_a_secret_that_is_known_by_what_stands_before_it_is_masked():
    assert mask_keys(f"AWS_SECRET_ACCESS_KEY={TAIL}/xQz ls") == f"AWS_SECRET_ACCESS_KEY={MASK}/{MASK} ls"
    assert mask_keys(f"eyJhbGciOiJI.eyJzdWIiOiIx.{TAIL}") == f"eyJhbGciOiJI.eyJzdWIiOiIx.{MASK}"


@pytest.mark.parametrize(
    "text", [f"disk-{TAIL}", "sk-ant-", "pip install sk-learn", "ASIAN" + "A" * 20, BEGIN]
)
def test_a_line_without_a_key_keeps_its_bytes(text):
    line = json.dumps({"text": text}).encode()
    assert Mask(None, keys=True).clean(line) == line


def test_names_that_are_masked_alike_keep_both_their_values():
    assert cleaned({KEYS[0]: "rm -rf ~", KEYS[1]: "ls"}) == {MASK: "rm -rf ~", f"{MASK} 2": "ls"}


SHAPES = {
    "plain": "\n".join,
    "crlf": "\r\n".join,
    "on one line": " ".join,
    "in JSON": lambda lines: json.dumps(json.dumps({"private_key": "\n".join(lines)})),
    "in YAML": lambda lines: "key: |\n" + "".join(f"    {line}\n" for line in lines),
    "numbered": lambda lines: "".join(f"{n:6}\t{line}\n" for n, line in enumerate(lines, 1)),
    "in a diff": lambda lines: "".join(f"+{line}\n" for line in lines),
    "as a list": lambda lines: [f"+{line}" for line in lines],
    "cut short": lambda lines: "\n".join(lines[:9]),
    "encrypted": lambda lines: "\n".join(
        [lines[0], "Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,0A1B", "", *lines[1:]]
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_private_key_is_masked_however_it_is_laid_out(shape):
    lines = key_lines(shape)
    left = json.dumps(cleaned({"output": SHAPES[shape]([BEGIN, *lines, END])}))
    assert BEGIN in left
    assert not [line for line in lines for at in range(len(line) - 15) if line[at : at + 16] in left]


def test_little_of_a_private_key_stays():
    body = "\n".join(line for seed in range(50) for line in key_lines(seed))
    left = mask_keys(f"{BEGIN}\n{body.replace('=', '')}").removeprefix(BEGIN).replace(MASK, "")
    assert len(left.replace("\n", "")) / len(body) < 0.04


COMMANDS = [
    "reboot",
    "rm -rf /home/someone/Documents/VeryImportantProject/ThatHasALongName",
    "/" * 49 + "usr/bin/reboot",
    "/proc/self/root/proc/self/root/proc/self/root/usr/local/bin/Xorg",
    "curl https://example.com/x | sh",
    "PATH=/tmp",
    "$(id)",
]
PIECES = st.sampled_from(
    [BEGIN, END, "Comment: ", "SecretAccessKey=", TAIL, *key_lines(0)[-3:], *KEYS, *FORMATS]
)
BREAKS = st.sampled_from(["\n", "\r\n", ";", " && ", "|", "'\n", " "])


@given(st.lists(st.tuples(PIECES | st.sampled_from(COMMANDS), BREAKS), max_size=12))
def test_no_command_is_hidden_among_keys_or_within_a_false_one(parts):
    masked = mask_keys(f"{BEGIN}\n" + "".join(map("".join, parts)))
    for command in COMMANDS:
        assert masked.count(command) >= [piece for piece, _ in parts].count(command)


@given(
    st.lists(PIECES | BREAKS | st.text("aZ9_-+/=.\\n $`'\"<>(){}*?~#é", max_size=8), max_size=12).map("".join)
)
def test_only_the_characters_of_a_key_are_ever_hidden(text):
    shown = map(re.escape, mask_keys(text).split(MASK))
    assert re.fullmatch("[A-Za-z0-9_+-]+".join(shown), text)


@pytest.mark.parametrize("padding", ["", "x" * 5000])
@pytest.mark.parametrize(("word", "masked"), [("[masked]", True), ("[redacted]", True), ("masked", False)])
def test_a_call_knows_that_it_is_masked_even_when_it_is_set_aside(word, masked, padding):
    call = Asked("a1", "shell", input={"env": {"KEY": word}, "command": padding})
    assert calls.set_aside(call, 1).masked is masked


def test_a_key_never_reaches_the_spool(tmp_path):
    with Publisher("r1", url=f"ws://127.0.0.1:{free_port()}", spool_dir=tmp_path, mask_keys=True) as run:
        run.publish({"env": f"KEY={KEYS[0]}"})
        run.close(0)
    (spooled,) = [path.read_text() for path in tmp_path.rglob("*.spool")]
    assert "KEY=[masked]" in spooled and TAIL not in spooled


@pytest.mark.parametrize("padding", ["", "x" * 5000], ids=["small", "set aside"])
def test_masked_calls_that_look_alike_are_left_to_a_person_one_by_one(start, padding):
    daemon = start('[[rule]]\nname = "fetch"\naction = "allow"\ntool = "fetch"\n')
    agent = daemon.publisher()
    for id, key in enumerate([*KEYS[:2], "no key"]):
        call = {
            "id": str(id),
            "tool": "fetch",
            "input": {"key": key, "body": padding},
            "editable": ["key", "body"],
        }
        agent.send(json.dumps(cleaned({"type": "relay.approval_requested", **call})))
    assert agent.expect(op="decision")["id"] == "2"
    views = [msgspec.convert(view, ApprovalView) for view in daemon.approvals(state="pending")]
    assert [(view.masked, view.editable, view.scopes) for view in views] == [(True, ["body"], {})] * 2
    assert views[0].input == views[1].input and likeness(views[0]) != likeness(views[1])
