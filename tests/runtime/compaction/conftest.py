import pytest


@pytest.fixture(autouse=True)
def few_tools(configure):
    """These tests' windows are small, so each new default tool would shift their arithmetic."""
    configure('tools = ["read", "write", "edit", "bash", "job", "agent", "ask", "todo", "history"]')
