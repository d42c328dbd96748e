"""All that needs a real card: make test-gpu. With none, each part is rehearsed on the CPU."""

import pytest

from tests.gpu.host import CARD, SHOWN, UNSHOWN


@pytest.fixture(autouse=True)
def _owns_up_to_a_rehearsal():
    if not CARD:
        UNSHOWN.append("anything about a card: there is none, so this was a rehearsal on the CPU")


def pytest_terminal_summary(terminalreporter):
    for line in SHOWN + [f"Not shown: {what}" for what in dict.fromkeys(UNSHOWN)]:
        terminalreporter.write_line(line)
