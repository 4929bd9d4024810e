import pytest

from relay.display.questions import can_be_numbered, read_answer

OPTIONS = ["Postgres", "SQLite", "Both, in turn"]


@pytest.mark.parametrize(
    ("typed", "multiple", "answer"),
    [
        (" sqlite\n", False, ["SQLite"]),
        ("2", False, ["SQLite"]),
        ("4", False, ["4"]),
        ("1, 2", False, ["1, 2"]),
        ("2,postgres, 2,", True, ["SQLite", "Postgres"]),
        ("Both, in turn", True, ["Both, in turn"]),
        ("SQLite, but ask me again", True, ["SQLite, but ask me again"]),
        (",", True, [","]),
        (" ", True, []),
    ],
)
def test_typed_text_chooses_options_or_stands_as_it_is(typed, multiple, answer):
    assert (
        read_answer({"text": "?", "options": OPTIONS, "multiple": multiple}, typed, numbered=True) == answer
    )


def test_a_number_chooses_nothing_where_it_could_be_the_answer_itself():
    assert can_be_numbered({"options": OPTIONS}) and not can_be_numbered({"options": ["1 node", "3 nodes"]})
    assert read_answer({"options": OPTIONS}, "2") == ["2"]
