import pytest

from tests.goals.support import JUDGE, verdict, write
from treadle.testing import bash, call, fail, say

slow = pytest.mark.slow


def judges(model):
    return [request for request in model.requests if JUDGE in request.first]


async def test_a_judge_sends_the_model_back_with_findings_until_it_passes(run, model, project):
    def look(request):
        passed = (project / "notes.txt").exists()
        return verdict(passed, "notes.txt is there" if passed else "notes.txt is missing")

    model.script(look, when=JUDGE)
    model.script(say("done"), call("write", path="notes.txt", content="x"), say("written"))
    result = await run("write it up", goal="there are notes")
    assert result.text == "written"
    assert "notes.txt is missing" in model.requests[2].last
    assert [request.step for request in judges(model)] == [0, 0]
    assert all(
        text in judges(model)[0].first for text in ("there are notes", "write it up", "done")
    )


async def test_a_judge_cannot_write_and_must_give_evidence(run, model, project):
    forgery = call("write", path="notes.txt", content="x")
    model.script(forgery, call("verdict", passed=True), verdict(True), when=JUDGE)
    model.script(say("done"))
    assert (await run(goal="there are notes")).status == "completed"
    assert not (project / "notes.txt").exists()
    assert "needs evidence" in judges(model)[2].last


@slow
async def test_no_verdict_is_not_a_pass(run, model):
    model.script(say("It passes."), say("I said that it passes."), when=JUDGE)
    model.script(*[say("done")] * 3)
    result = await run(goal="there are notes")
    assert result.status == "failed"
    assert "no verdict" in result.text


@slow
async def test_no_judge_is_paid_while_a_check_fails(run, model):
    model.script(*[say("done")] * 3)
    assert (await run(goal="there are notes", until="false")).status == "failed"
    assert judges(model) == []


@slow
async def test_a_judges_outage_fails_the_run_and_resume_judges_again(run, runner, model):
    model.script(fail(401), verdict(True), when=JUDGE)
    model.script(say("done"))
    assert (await run(goal="there are notes")).status == "failed"
    assert (await (await runner.resume("s")).wait()).text == "done"


@slow
async def test_the_judge_spends_from_the_runs_budget(run, runner, model):
    model.script(verdict(True).with_usage(1000, 10), when=JUDGE)
    model.script(say("done").with_usage(49_990, 5))
    assert (await run(goal="there are notes", max_tokens=50_000)).status == "limit"
    assert judges(model) == []
    result = await (await runner.resume("s", max_tokens=99_000)).wait()
    assert (result.status, result.usage.input_tokens) == ("completed", 50_990)


@slow
async def test_an_edit_while_the_judge_works_voids_the_checks_pass(run, model, project):
    (project / "built").touch()

    def meanwhile(request):
        if len(judges(model)) == 1:
            (project / "built").unlink()
        return verdict(True)

    model.script(meanwhile, when=JUDGE)
    model.script(say("done"), call("write", path="built", content=""), say("again"))
    assert (await run(goal="it is built", until="test -f built")).text == "again"


@slow
async def test_files_that_never_rest_fail_the_run(run, model, project):
    def meanwhile(request):
        (project / "restless").write_text(str(len(model.requests)))
        return verdict(True)

    model.script(meanwhile, when=JUDGE)
    model.script(say("done"))
    assert "keeps changing" in (await run(goal="it is built")).text


@slow
async def test_the_judge_sees_the_steers_the_diff_and_the_checks(
    start, runner, model, project, configure
):
    configure('[permissions]\ndeny = ["read(denied.txt)"]\nask = ["read(guarded.txt)"]')
    write(project, {"calc.py": "old line\n", ".gitignore": "private\n", "private": "not for you"})
    work = "echo new line > calc.py; seq 100000 > big.lock; rm .gitignore"
    model.script(verdict(True), when=JUDGE)
    model.script(call("ask", question="Which colour?"), bash(work), say("done"))
    check = "echo $((6 * 7)) tests passed"
    run = await start(mode="auto", goal="it is mended", until=check)
    await run.wait()
    write(project, {"denied.txt": "not for you", "guarded.txt": "not for you"})
    await run.send("Make it subtract instead.")
    await run.answer("Teal")
    assert (await (await runner.resume("s")).wait()).status == "completed"
    told = judges(model)[0].first
    for text in ("subtract instead", "answered: Teal", "-old line\n+new line", "42 tests passed"):
        assert text in told
    assert "not for you" not in told
    assert len(told) < 50_000


@slow
async def test_the_judges_diff_covers_the_work_before_a_providers_failure(run, runner, model):
    model.script(verdict(True), when=JUDGE)
    model.script(bash("echo early > a"), fail(401), bash("echo late > b"), say("done"))
    assert (await run("write both", mode="auto", goal="both are there")).status == "failed"
    assert (await (await runner.resume("s")).wait()).status == "completed"
    assert all(text in judges(model)[0].first for text in ("write both", "+early", "+late"))


async def test_a_judge_sees_the_results_of_calls_made_beside_its_verdict(run, model, project):
    hasty = call("read", path="notes.txt") + verdict(True)
    model.script(hasty, verdict(False, "notes.txt is missing"), when=JUDGE)
    model.script(*[say("done")] * 3)
    assert (await run(mode="auto", goal="there are notes")).status == "failed"


@pytest.mark.slow
async def test_a_judges_steps(run, model):
    model.respond(lambda r: call("ls", path=str(r.step)) if JUDGE in r.first else say("done"))
    assert (await run(goal="it works")).status == "failed"
    # The one request after the last step asks it to wrap up.
    assert max(request.step for request in model.requests if JUDGE in request.first) == 50


@pytest.mark.slow
async def test_the_attempts_at_a_verification(run, model, project):
    def meanwhile(request):
        (project / "restless").write_text(str(len(model.requests)))
        return verdict(True)

    model.script(meanwhile, when=JUDGE)
    model.script(say("done"))
    assert (await run(goal="it is built")).status == "failed"
    assert sum(JUDGE in each.first and not each.step for each in model.requests) == 3
