import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("script", "page"),
    [("reference.py", "commands.md"), ("front_ends.py", "front-ends.md")],
)
def test_a_generated_page_is_current(script, page):
    generated = subprocess.check_output([sys.executable, CHECKOUT / "scripts" / script], text=True)
    assert (CHECKOUT / "docs" / page).read_text() == generated, "run `make docs`"
