"""One command, as any process sees it through its folder."""

from pathlib import Path


class Job:
    def __init__(self, folder: Path) -> None:
        self.output_path = folder / "output"
