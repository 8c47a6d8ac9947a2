"""A base URL gets only the credentials of a provider that the user has named."""

import pytest

import treadle
from treadle.core.errors import UsageError


@pytest.mark.parametrize("source", ["option", "variable", "config"])
async def test_with_no_model_it_gets_no_key(source, model, project, configure, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-0123456789")
    if source == "variable":
        monkeypatch.setenv("TREADLE_BASE_URL", model.url)
    configure(f'base_url = "{model.url}"' * (source == "config"))
    async with treadle.Runner() as runner:
        with pytest.raises(UsageError, match="no model"):
            await runner.start(
                "go", cwd=project, base_url=model.url if source == "option" else None
            )
    assert not model.requests
