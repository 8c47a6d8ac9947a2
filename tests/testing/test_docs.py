import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/testing.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_runs(example, project, monkeypatch):
    monkeypatch.chdir(project)
    exec(example, {})
