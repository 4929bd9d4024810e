import pytest

from tests.cli.inbox.terminal import Terminal


@pytest.fixture
def open_inbox():
    opened = []
    yield lambda *arguments: opened.append(Terminal(*arguments)) or opened[-1]
    for terminal in opened:
        terminal.close()
