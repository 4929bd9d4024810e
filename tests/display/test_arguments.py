import pytest
from hypothesis import given
from hypothesis import strategies as st

from relay.display.arguments import Part, lay_out

CHANGE = [(" ", ["a"]), ("-", ["b"]), ("+", ["c"])]
texts = st.lists(st.sampled_from(["a", "b", "", "a\r", "\u2028"]), max_size=12).map("\n".join)


@pytest.mark.parametrize(
    "arguments",
    [
        {"path": "f", "old_string": "a\nb\n", "new_string": "a\nc\n"},
        {"file_path": "f", "old_str": "a\nb", "new_str": "a\nc"},
        {"file_path": "f", "edits": [{"old_string": "a\nb", "new_string": "a\nc"}]},
        {"content": [{"type": "diff", "path": "f", "oldText": "a\nb", "newText": "a\nc"}]},
        {"path": "f", "patch": " a\n-b\n+c\n"},
    ],
)
def test_each_way_to_spell_an_edit_is_the_same_diff(arguments):
    assert lay_out(arguments) == [Part("diff", "f", hunks=CHANGE)]


def test_a_written_file_is_all_added():
    (part,) = lay_out({"path": "f", "content": "a\nb\n"})
    assert part.hunks == [("@", ["content: the whole file"]), ("+", ["a", "b"])]


def test_a_decoy_hides_no_other_argument():
    edits = [{"old": "a", "new": "b", "path": "third", "all": True}]
    parts = lay_out({"path": "one", "file_path": "two", "edits": edits, "command": "ls", "env": {"A": "1"}})
    assert [(part.kind, part.name, part.text) for part in parts] == [
        ("command", "command", "ls"),
        ("diff", "third", ""),
        ("field", "all", "true"),
        ("field", "path", "one"),
        ("field", "file_path", "two"),
        ("field", "env", '{"A": "1"}'),
    ]


def test_what_is_no_edit_stays_as_it_is():
    assert lay_out({"old": "main", "new": "trunk"}) == [
        Part("field", "old", "main"),
        Part("field", "new", "trunk"),
    ]


@given(texts, texts, st.sampled_from([1, 200]))
def test_both_texts_can_be_read_back_from_a_diff(old, new, repeats):
    old, new = old * repeats, new * repeats
    (part,) = lay_out({"path": "f", "old": old, "new": new})
    for text, absent in ((old, "+"), (new, "-")):
        shown = "\n".join(line for sign, lines in part.hunks if sign != absent for line in lines)
        assert text in (shown, f"{shown}\n")
    assert any(sign != " " for sign, _ in part.hunks) == (old != new)


def test_lines_of_a_patch_that_look_like_a_files_header_are_counted_as_lines():
    header = ["--- a/q.sql", "+++ b/q.sql"]
    for start in ("@@ -1,2 +0,0 @@", "@@"):
        [part] = lay_out({"patch": "\n".join([*header, start, "--- one", "--- two"])})
        assert part.hunks == [("@", [*header, start]), ("-", ["-- one", "-- two"])]
    [part] = lay_out({"patch": "@@ -1 +1 @@\n--- a\n+++ b\n@@ -5 +5 @@"})
    assert [sign for sign, _ in part.hunks] == ["@", "-", "+", "@"]


def test_writing_nothing_says_that_the_file_becomes_empty():
    [part] = lay_out({"path": "a.py", "content": ""})
    assert (part.name, part.hunks) == ("a.py", [("@", ["content: the whole file becomes empty"])])
