import pytest

from tests.adapters.acp.support import Conversation


@pytest.fixture
def converse():
    made = []

    def make(*arguments, **options):
        made.append(Conversation(*arguments, **options))
        return made[-1]

    yield make
    for conversation in made:
        conversation.bridge.close(None)
