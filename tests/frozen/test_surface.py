import click
import pytest

from tests.frozen import stored, surface
from treadle.cli.running import run

ADVICE = "A public name stays as it is: docs/compatibility.md says how to change one."


def test_every_public_name_is_as_it_was_released():
    promised = {line for line in surface.recorded() if not line.startswith("json ")}
    assert surface.breaches(promised, surface.declared()) == [], ADVICE


def test_json_outputs_keep_their_keys(tmp_path_factory, model, monkeypatch):
    monkeypatch.delenv("TREADLE_DATABASE_URL", raising=False)
    printed = set()
    for name in stored.names():
        stored.unpack(name, root := tmp_path_factory.mktemp(name).resolve(), model.url)
        monkeypatch.setenv("TREADLE_HOME", str(root / stored.HOME))
        monkeypatch.chdir(root / stored.PROJECT)
        printed |= surface.printed()
    promised = {line for line in surface.recorded() if line.startswith("json ")}
    assert surface.breaches(promised, printed) == [], ADVICE


@pytest.mark.slow
def test_a_renamed_flag_and_a_new_demand_are_caught_and_an_addition_is_not(monkeypatch):
    before = surface.declared()
    kept = [each for each in run.params if "--max-steps" not in each.opts]
    added = [click.Option(["--steps"]), click.Option(["--why"], required=True)]
    monkeypatch.setattr(run, "params", kept + added)
    assert surface.breaches(before, surface.declared()) == [
        "gone: command treadle run --max-steps VALUE",
        "new: command treadle run needs --why",
    ]


def test_a_demand_may_be_dropped_and_something_new_may_make_one():
    assert (
        surface.breaches({"tool a", "tool a needs x"}, {"tool a", "tool b", "tool b needs y"}) == []
    )
