import sys
import venv

import pytest

from tests.kernel.support import asked, cell, echo, eventually, kernels
from tests.pictures import opened, png
from tests.settings.support import put
from treadle.kernel.subcalls import SYSTEM
from treadle.testing import call, fail, say


async def results(model, run, *cells, **options):
    model.script(*(cell(each) if isinstance(each, str) else each for each in cells), say("done"))
    result = await run(**options)
    assert (result.status, model.refusals) == ("completed", []), result.text
    return model.requests[-1].tool_results


async def test_cells_share_variables_and_survive_their_errors(model, run):
    shown = await results(
        model,
        run,
        "import asyncio, os\nx = await asyncio.sleep(0, 41)\nos.system('echo hi')\nx + 1",
        "print('y' * 10**6)",
        "1 / 0",
        "raise SystemExit(3)",
        cell("z = 1\nwhile True: pass", timeout=0.2),
        "bytearray(10**11)" if sys.platform == "linux" else "raise MemoryError",
        "x, z",
    )
    assert shown[0] == "hi\n42"
    assert len(shown[1]) < 17_000 and "left out" in shown[1]
    assert shown[2] == "<cell c3>, line 1: 1 / 0\nZeroDivisionError: division by zero"
    assert "SystemExit: 3" in shown[3]
    assert "Timed out after 0.2 s" in shown[4]
    assert "limit is 8,192 MB" in shown[5]
    assert shown[6] == "(41, 1)"


@pytest.mark.slow
async def test_a_picture_is_returned_as_an_image(model, run):
    cell = f"class P:\n    def _repr_png_(self): return {png(4000, 10)!r}\nP()"
    await results(model, run, cell)
    assert [opened(data).size for data in model.requests[-1].messages[-1].images] == [(2000, 5)]


async def test_a_batch_keeps_its_order_its_failures_and_its_duplicates(model, run):
    model.respond(echo, when="ASK")
    model.respond(lambda request: fail(400), when="ASK bad")
    model.respond(lambda r: say("7" if len(r.text) > 300 else "seven"), when="COUNT")
    shown = await results(
        model,
        run,
        "[a if isinstance(a, str) else 0 for a in llm_map(['ASK A', 'ASK bad', 'ASK B', 'ASK A'])]",
        "llm('COUNT' + ' it' * 20, schema={'type': 'integer'}) + 1",
    )
    assert shown == ["['ask a', 0, 'ask b', 'ask a']", "8"]
    assert asked(model).count("ASK A") == len(asked(model, "COUNT")) == 2
    told = {(each.system, *each.tools) for each in model.requests if each.first.startswith("ASK")}
    assert told == {(SYSTEM,)}


async def test_a_dead_cell_is_not_rerun_and_its_answers_are_reused(model, run, project):
    model.respond(echo, when="ASK")
    shown = await results(
        model,
        run,
        "import os\nclass A: pass\nkept = [A(), llm('ASK 0')]\nlazy = (n for n in kept)",
        "late = 1",
        "open('effects', 'a').write('once')\nllm_map(['ASK 1', 'ASK 1'])\nos._exit(9)",
        "llm_map(['ASK 1'] * 3), kept[1], isinstance(kept[0], A)",
    )
    assert "exit status 9" in shown[2] and "Not restored: lazy, late" in shown[2]
    assert shown[3] == "(['ask 1', 'ask 1', 'ask 1'], 'ask 0', True)"
    assert asked(model).count("ASK 1") == 3
    assert (project / "effects").read_text() == "once"


async def test_a_denied_command_is_refused_inside_a_cell(model, run, configure):
    configure('[permissions]\ndeny = ["bash(git push*)"]')
    shown = await results(
        model, run, "print(tools.bash(command='echo hi'))\ntools.bash(command='git push')"
    )
    assert len(shown) == 1 and shown[0].startswith("hi") and "CallError: Denied" in shown[0]


async def test_a_cell_may_use_other_spellings_but_not_to_run_a_cell(model, run):
    (shown,) = await results(model, run, "print(tools.Bash(cmd='echo hi'))\ntools.Python(code='1')")
    assert shown.startswith("hi") and "a cell cannot run another cell" in shown


async def test_a_question_parks_the_run_and_the_cell_goes_on(model, run, runner, project):
    code = "open('effects', 'a').write('once')\nfinal([tools.ask(question='Which?')])"
    model.script(cell(code))
    assert (await run()).status == "waiting"
    await runner.session("s").answer("blue")
    result = await (await runner.resume("s")).wait()
    assert (result.status, result.text) == ("completed", '["blue"]')
    assert (project / "effects").read_text() == "once"


@pytest.mark.slow
async def test_a_spent_budget_parks_a_batch_and_nothing_is_paid_twice(model, run, runner):
    model.respond(lambda request: say("a").with_usage(2000, 1), when="ASK")
    model.script(cell("final(len(llm_map(f'ASK {n}' for n in range(20))))"))
    assert (await run(max_tokens=12_000)).status == "limit"
    assert (await (await runner.resume("s", max_tokens=10**6)).wait()).text == "20"
    assert len(asked(model)) == 20


@pytest.mark.slow
async def test_children_return_values_within_the_limits(model, run, configure, home):
    configure("[agents]\nwidth = 1")
    code = "try: agent('deeper')\nexcept CallError: final({'sum': sum(input)})"
    model.script(cell(code), when="ADD")
    shown = await results(model, run, "agent_map('ADD', [[1, 2], [3, 4]])")
    assert shown == ["[{'sum': 3}, {'sum': 7}]"]
    assert len(kernels(home)) == 1


@pytest.mark.slow
async def test_a_stop_keeps_the_variables_and_leaves_no_process(model, start, run, project, home):
    code = "x = 5\ntools.bash(command='touch began; sleep 600')"
    model.script(cell(code), cell("x"), say("done"))
    going = await start()
    await eventually((project / "began").exists)
    await going.stop()
    assert (await going.wait()).status == "stopped"
    assert kernels(home) == []
    await run("again")
    assert model.last_tool_result.endswith("\n5")


@pytest.mark.slow
async def test_a_confined_session_never_gets_an_unconfined_kernel(model, run, tmp_path):
    from treadle.jobs.sandbox.detection import Missing, detect

    if isinstance(detect(), Missing):
        pytest.skip("needs a sandbox")
    write = cell("open('file', 'w').write('x')")
    model.script(cell("x = 1"), say("."), write, cell("x"), say("."), cell("x"), say("."))
    await run()
    await run(mode="read-only")
    await run(mode="full")
    _, written, inside, outside = model.requests[-1].tool_results
    assert "Error" in written and inside == "1"
    assert "do not leave the sandbox" in outside and "NameError" in outside


@pytest.mark.slow
async def test_the_summary_names_the_variables(model, start, runner):
    model.script(cell("rows = [1, 2]"), say("done").with_delay(60))
    await start()
    await eventually(lambda: len(model.requests) == 2)
    features = runner._runtime.drivers["s"].session.feature_set.features
    assert any("rows: list[2]" in feature.summary() for feature in features)


@pytest.mark.slow
async def test_the_kernel_runs_in_the_projects_environment(model, run, project):
    venv.create(project / ".venv", symlinks=True)
    (project / "json.py").write_text("raise SystemExit")
    assert await results(model, run, "import sys; print(sys.prefix)") == [str(project / ".venv")]


async def test_an_input_is_clean_text_whatever_its_files(model, run, project):
    (project / "a").write_bytes(b"\xef\xbb\xbfone\r\n")
    (project / "b").write_text("twö")
    (project / "c").write_bytes(b"\0\1")
    code = "[input[span] for span in input_files.values()]"
    assert await results(model, run, code, input=[str(project)]) == ["['one\\n', 'twö']"]
    assert "joins 2 files" in model.requests[0].text


@pytest.mark.slow
async def test_a_cells_input(results_of, model, project):
    path = put(project / "data", "x" * 599 + "yz" + "x" * 10**7)
    (size,) = await results_of(call("python", code="len(input)"), input=str(path))
    assert "10000601" in size and f"'{'x' * 599}y'" in model.requests[0].text


@pytest.mark.slow
async def test_a_schemas_attempts_and_the_dead_cells_that_count(results_of, model):
    model.respond(echo, when="ASK")
    for word, wrong in (("THIRD", 2), ("FOURTH", 3)):
        model.respond(
            lambda r, n=wrong: say("1" if r.text.count("Try again") >= n else "no"), when=word
        )
    fitted, unfit, *_ = await results_of(
        *(cell(f"llm('{word}', schema={{'type': 'integer'}})") for word in ("THIRD", "FOURTH")),
        *(cell(f"import os\nllm('ASK {number}')\nos._exit(9)") for number in range(4)),
        cell("llm('ASK 1'), llm('ASK 0')"),
    )
    assert fitted == "1" and "after 3 attempts" in unfit
    assert asked(model) == [f"ASK {number}" for number in (0, 1, 2, 3, 0)]


@pytest.mark.slow
async def test_a_cell_is_interrupted_and_one_that_goes_on_is_killed(results_of, shorten):
    shorten("kernel.feature.USUAL_SECONDS")
    slow = cell("import time\nkept = 1\ntime.sleep(1)", timeout=60)
    deafen = (
        "import signal, sys\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
        "next(m for n, m in sys.modules.items() if n.endswith('.clock')).GRACE_SECONDS = 0.05"
    )
    endless = cell("time.sleep(600)")
    _, timed_out, _, killed, kept = await results_of(
        slow, endless, cell(deafen, timeout=60), endless, cell("kept", timeout=60)
    )
    assert "Timed out after 0.05 s" in timed_out
    assert "died" in killed and kept == "1", killed


@pytest.mark.slow
async def test_a_stop_kills_a_cell_that_ignores_it(start, model, project, home, shorten):
    shorten("kernel.cells.INTERRUPT_SECONDS")
    deaf = "import signal, time\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"
    model.script(cell(deaf + "open('began', 'w')\ntime.sleep(600)"))
    going = await start()
    await eventually((project / "began").exists)
    await going.stop()
    assert (await going.wait()).status == "stopped" and not kernels(home)
