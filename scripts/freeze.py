"""Records what later versions must keep, in tests/frozen. Run it as `python -m scripts.freeze`."""

import getpass
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, closing, contextmanager
from pathlib import Path

import click

from tests.frozen import stored, surface, tour
from tests.frozen.scenes import Scenes
from tests.harness import Agent
from treadle.testing import ScriptedModel


@contextmanager
def scratch() -> Iterator[Path]:
    """An empty project and home, with nothing of the real environment but its programs."""
    path = os.environ["PATH"]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve() / "root"
        (root / stored.PROJECT).mkdir(parents=True)
        os.environ.clear()
        os.environ.update(PATH=path, HOME=str(root / "user"), LANG="C.UTF-8", TZ="UTC")
        os.environ.update(TREADLE_HOME=str(root / stored.HOME), GIT_CONFIG_NOSYSTEM="1")
        for who in ("AUTHOR", "COMMITTER"):
            os.environ.update({f"GIT_{who}_NAME": "Test", f"GIT_{who}_EMAIL": "t@example.invalid"})
        with chdir(root / stored.PROJECT):
            yield root


def recorded_home() -> dict[str, str]:
    with scratch() as root, ScriptedModel() as model:
        with closing(Agent(model, root / stored.PROJECT, root.parent)) as agent:
            Scenes(root, agent).play()
        texts = stored.pack(root, model.url)
    checkout, user = Path(__file__).resolve().parents[1], getpass.getuser()
    for local in (root.parent, checkout, sys.prefix, f"{user}@", f"@{socket.gethostname()}"):
        if any(str(local) in text for text in texts.values()):
            raise click.ClickException(f"the home names this machine: {local}")
    return texts


def present_surface() -> set[str]:
    with scratch() as root, ScriptedModel() as model:
        return surface.declared() | tour.observed(root, model)


@click.command()
@click.option("--home", is_flag=True, help="Also record one more stored home.")
@click.option("--afresh", is_flag=True, help="Replace all records. Never after a release.")
def freeze(home: bool, afresh: bool) -> None:
    """Adds the new public names to surface.txt."""
    if home or afresh:
        texts = recorded_home()
        for path in list(stored.FOLDER.iterdir()) if afresh else ():
            path.unlink()
        name = f"{len(stored.names()) + 1:03}"
        for suffix, text in texts.items():
            (stored.FOLDER / name).with_suffix(suffix).write_text(text)
    promised, present = set() if afresh else surface.recorded(), present_surface()
    if broken := surface.breaches(promised, present):
        raise click.ClickException("\n".join(["the public surface has changed", *broken]))
    surface.FILE.write_text("".join(f"{line}\n" for line in sorted(present)))
    click.echo(f"{len(present - promised)} names added, {len(present)} in all")


if __name__ == "__main__":
    freeze()
