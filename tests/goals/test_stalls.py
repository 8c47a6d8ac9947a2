import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.goals.stalls import Writes, is_progress
from treadle.testing import bash, call, say

slow = pytest.mark.slow

LITTERING = [
    pytest.param("mktemp -p . report.XXXXXX", id="random"),
    pytest.param("mkdir -p logs; touch logs/run-$RANDOM$RANDOM.log", marks=slow, id="numbered"),
    pytest.param("date +%N > report.xml", marks=slow, id="stamped"),
    pytest.param("touch $(mktemp -d -p .)/out", marks=slow, id="folder"),
]


@pytest.fixture(params=["hashed", pytest.param("unhashed", marks=slow)])
def cwd(request, project, home):
    """No snapshot is taken of the user's home directory."""
    return project if request.param == "hashed" else home.parent


@slow
@pytest.mark.parametrize("litter", LITTERING)
async def test_a_model_that_only_runs_the_check_ends_after_three_rounds(run, model, cwd, litter):
    (cwd / "check").write_text(f"{litter}; shuf -e test_a test_b test_c; mktemp -u; exit 1")
    model.script(*[bash("sh check"), say("done")] * 5)
    result = await run(cwd=cwd, mode="auto", until="sh check")
    assert (result.status, len(model.requests)) == ("failed", 6)
    assert "stalled" in result.text


@slow
async def test_a_change_in_the_files_starts_the_count_again(run, model, cwd):
    one, built = bash("touch $(echo o)ne"), call("write", path="built", content="")
    model.script(say("a"), say("b"), one, say("c"), say("d"), built, say("e"))
    assert (await run(cwd=cwd, mode="auto", until="test -f built")).text == "e"


@slow
async def test_edits_count_although_a_formatter_rewrites_the_same_file(run, model, cwd):
    model.script(*[bash("echo 'line ' >> code"), say("done")] * 4)
    check = "sed -i 's/ $//' code; test $(wc -l < code) = 4"
    assert (await run(cwd=cwd, mode="auto", until=check)).status == "completed"


paths = st.sets(st.text("ab1/.", min_size=1, max_size=5), max_size=5)


@given(paths, paths)
def test_only_what_the_checks_write_can_be_discounted(between, by_checks):
    changed, nothing = Writes(between, between), Writes((), ())
    assert is_progress(changed, nothing, "") == bool(between)
    assert is_progress(changed, Writes(by_checks, by_checks), " ".join(between)) == bool(between)
    assert not is_progress(nothing, Writes(by_checks, by_checks), "")
