import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def test_the_command_reference_is_current():
    generated = subprocess.check_output(
        [sys.executable, CHECKOUT / "scripts/reference.py"], text=True
    )
    assert (CHECKOUT / "docs/commands.md").read_text() == generated, "run `make docs`"
