import threading

import pytest

from tests.crash.harness import Forked, crashes
from tests.harness import until
from tests.kernel.support import asked, cell, echo, kernels
from treadle.testing import ScriptedModel, say

pytestmark = pytest.mark.slow

SOLVE = """
lines = input.splitlines()
size = len(lines) // 400
prompts = ("FIND\\n" + "\\n".join(lines[n * size : (n + 1) * size]) for n in range(400))
facts = [line.split()[1:] for answer in llm_map(prompts) for line in answer.split("\\n")[1:]]
final({
    "lookup": dict(facts)["u123"],
    "count": len(facts),
    "pairs": [[a, b] for a, x in facts for b, y in facts if a < b and x == y],
})
"""


def test_a_huge_input_is_paid_for_once(tmp_path):
    answered, lock = [], threading.Lock()

    def find(request):
        with lock:
            answered.append(1)
            held = 300 < len(answered) <= 316
        facts = [line for line in request.first.split("\n") if line.startswith("FACT")]
        return say("\n".join(["found", *facts])).with_delay(60 if held else 0)

    with ScriptedModel(context_window=40_000) as model, Forked(model, tmp_path) as agent:
        model.script(cell(SOLVE))
        model.respond(find, when="FIND")
        noise = ("." * 124 + "\n") * 1000
        log = agent.write("log", "".join(f"{noise}FACT u{n} k{n % 399}\n" for n in range(400)))
        agent.start("go", "--input", "log").kill_when(lambda: len(answered) == 316)
        log.unlink()
        text = agent.resume().text
        assert text == '{"lookup": "k123", "count": 400, "pairs": [["u0", "u399"]]}'
        assert (len(answered), model.refusals) == (416, [])
        agent.cli("stop", "s")
        assert kernels(agent.home) == []


def test_a_crash_at_any_boundary_repeats_no_effect(model, tmp_path):
    model.respond(echo, when="ASK")
    code = "print('cell', file=open('effects', 'a'), flush=True)\n"
    model.script(cell(code + "tools.bash(command='echo bash >> effects')\nfinal(llm('ASK A'))"))
    for agent in crashes(model, tmp_path, lambda agent: agent.start("go"), stride=5):
        assert agent.finish("go").text == "ask a"
        assert agent.read("effects") == "cell\nbash\n"


def test_an_idle_kernel_leaves_by_itself_and_keeps_its_result(model, agent, configure, home):
    configure("[kernel]\nidle_timeout = 1")
    code = "import os\nopen('began', 'a').write('once')\nwhile not os.path.exists('go'): pass\n"
    model.script(cell(code + "x = input\nx"), cell("x * 2"), say("done"))
    agent.start("go", "--input", "-", stdin=b"ab").kill_when(exists="began")
    agent.write("go", "")
    until(lambda: not kernels(home))
    assert agent.resume().status == "completed"
    first, second = model.requests[-1].tool_results
    assert first == "'ab'" and second.endswith("'abab'")
    assert (agent.read("began"), asked(model)) == ("once", [])


@pytest.mark.parametrize("imported", [False, True])
def test_a_copy_has_a_kernel_of_its_own(model, tmp_path, imported):
    model.script(cell("x = 1"), say("."), cell("x"), say("."))
    with Forked(model, tmp_path) as agent:
        agent.run("go")
        copying = ["fork", "s"]
        if imported:
            exported = agent.write("s.jsonl", agent.cli("export", "s").out)
            copying = ["import", exported, "-m", model.name, "--base-url", model.url]
        agent.run("again", "--session", agent.cli(*copying).out.split()[0])
        assert "NameError" in model.last_tool_result and "origin" in model.last_tool_result


@pytest.mark.parametrize(
    ("prompt", "given", "said"), [("-", "-", "cannot be both"), ("go", "absent", "No such file")]
)
def test_a_bad_input_is_refused(model, tmp_path, prompt, given, said):
    with Forked(model, tmp_path) as agent:
        process = agent.run(prompt, "--input", given)
        assert process.code == 2 and said in process.err + process.out
