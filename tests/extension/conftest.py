import pytest

from ledger.extension import Toolbox
from tests.extension.scripts import ScriptedModel


@pytest.fixture
def toolbox():
    """Makes toolboxes whose model gives these replies in turn."""
    toolboxes = []

    def make_toolbox(harness, agent, *replies, **options):
        script = ScriptedModel(*replies)
        toolboxes.append(Toolbox(harness.client, agent, model=script, **options))
        toolboxes[-1].script = script
        return toolboxes[-1]

    yield make_toolbox
    for each in toolboxes:
        each.close()
