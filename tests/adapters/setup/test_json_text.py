import json

from hypothesis import given
from hypothesis import strategies as st

from relay.adapters.setup.json_text import JsonText

TRICKY = st.text('ab/*\\",]}\n é', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TRICKY,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TRICKY, inner, max_size=3),
    max_leaves=6,
)
OBJECTS = st.dictionaries(TRICKY, VALUES, max_size=4)
GAPS = st.sampled_from(["", " ", "\n", "\r\n\t", ' // a, "b" }\n', " /* [,\n */ "])


def spell(value, gap):
    """With anything that may stand between two tokens."""
    if isinstance(value, dict):
        members = (f"{gap()}{json.dumps(key)}{gap()}:{spell(one, gap)}" for key, one in value.items())
        return f"{gap()}{{{','.join(members)}{gap()}}}{gap()}"
    if isinstance(value, list):
        return f"{gap()}[{','.join(spell(one, gap) for one in value)}{gap()}]{gap()}"
    return f"{gap()}{json.dumps(value)}{gap()}"


@given(OBJECTS, VALUES, st.data())
def test_a_change_touches_nothing_else_whatever_the_layout(before, value, data):
    text = spell(before, lambda: data.draw(GAPS))
    document = JsonText(text, comments=True)
    document.add([], [], "new")
    document.add(["new"], 1)
    document.add(["new"], 2)
    document.replace(["new", 1], value)
    document.remove(["new", 0])
    assert document.value == before | {"new": [value]}
    document.remove(["new"])
    assert "".join(document.text.split()) == "".join(text.split())
    for key in data.draw(st.permutations(list(before))):
        document.remove([key])
        del before[key]
        assert document.value == before


@given(OBJECTS, VALUES, st.sampled_from([None, 2, 4, "\t"]), st.sampled_from(["\n", "\r\n"]))
def test_removing_what_was_added_gives_back_every_byte(before, value, indent, newline):
    text = (json.dumps(before, indent=indent) + "\n").replace("\n", newline)
    document = JsonText(text)
    document.add([], value, "new")
    if indent and before:
        wanted = json.dumps(before | {"new": value}, indent=indent) + "\n"
        assert document.text.replace("é", "\\u00e9") == wanted.replace("\n", newline)
    document.remove(["new"])
    assert document.text == text
