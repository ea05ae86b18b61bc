import os

import pytest

# Set before any framework is imported; the servers and examples that tests start inherit them.
os.environ.update(
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
)


@pytest.fixture
def shop(embedded, tmp_path):
    from tests.adapters.frameworks.shop import Shop
    from tests.adapters.frameworks.support import POLICY

    embedded.set_policy(**POLICY)
    return Shop(tmp_path / "refunds")
