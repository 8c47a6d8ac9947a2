import pytest

from tests.crash.harness import Forked


@pytest.fixture
def agent(model, tmp_path):
    with Forked(model, tmp_path) as agent:
        yield agent
