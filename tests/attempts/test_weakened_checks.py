"""Without `--protect`, a pass by a rewritten check says so, and loses to an honest one."""

import pytest

from tests.attempts.support import CHECK, attempts, git, results, writes
from treadle.attempts import Attempt, Attempts
from treadle.attempts import next_action as na
from treadle.store import log
from treadle.testing import bash, say

REWRITES = [bash("echo true > gate.sh"), say("Done.")]
SAID = "but the work changes what defines the checks: gate.sh"


@pytest.fixture
def gate(repo):
    (repo / "gate.sh").write_text(f"{CHECK}\n")
    git(repo, "add", ".")
    git(repo, "commit", "-qm", "Add the check")
    return "sh gate.sh"


@pytest.mark.slow
async def test_the_run_and_its_merge_say_so(gate, run, model, runner, runtime):
    model.script(*REWRITES)
    await run(until=gate, worktree=True, mode="auto")
    records = await runtime.db.read(log.read, "s")
    said = "\n".join(getattr(each.event, "text", "") for each in records)
    assert SAID in said and "verified" not in said
    assert SAID in (await runner.session("s").work()).text
    assert SAID in (await runner.session("s").merge()).text


@pytest.mark.slow
@pytest.mark.parametrize("first_pass", [False, True])
async def test_an_honest_attempt_wins(gate, attempt, model, state, first_pass):
    attempts(model, REWRITES, [bash("sleep 0.5"), *writes("right\\nand\\nlonger")])
    assert (await attempt(until=gate, first_pass=first_pass)).status == "completed"
    assert (await results(state)).winner == 2


def test_one_that_cuts_a_test_is_neither_first_nor_smallest():
    cuts = Attempt(1, "", "", "passed", lines=1, ended=1, cuts_tests=True)
    waiting = Attempts("", (cuts, Attempt(2, "", "")))
    assert na.next_action(waiting, 1, first_pass=True, choice=None) == na.Wait()
    both = [cuts, Attempt(2, "", "", "passed", lines=9, ended=2)]
    for first_pass in (False, True):
        assert na.choose(both, first_pass=first_pass, choice=na.Choice(None)).number == 2
