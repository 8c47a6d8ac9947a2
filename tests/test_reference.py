import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def test_the_generated_page_is_current():
    generated = "".join(
        subprocess.check_output([sys.executable, CHECKOUT / "scripts" / script], text=True)
        for script in ("reference.py", "front_ends.py")
    )
    assert (CHECKOUT / "docs/commands.md").read_text() == generated, "run `make docs`"
