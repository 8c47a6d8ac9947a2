import pytest

from treadle.core.errors import ToolError
from treadle.teams.plans import MAX_STEPS, Step, revised

A = Step("a", "first")


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([Step("b", "x", ("c",)), Step("c", "x", ("b",))], "cycle: b -> c -> b"),
        ([Step("b", "x", ("b",))], "cycle: b -> b"),
        ([Step("b", "x", ("z",))], "unknown step, 'z'. The ids are: a, b"),
        ([Step("a", "changed")], "already started"),
        ([Step("b", "x"), Step("b", "x")], "Two steps"),
        ([Step("A", "x")], "Two steps"),
        ([Step("../b", "x")], "cannot be an id"),
        ([Step("b.lock", "x")], "cannot be an id"),
        ([Step("b", "x", check="true", gate=True)], "gate"),
        ([Step(f"s{n}", "x") for n in range(MAX_STEPS)], "at most"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_with_the_reason(steps, reason):
    with pytest.raises(ToolError, match=reason):
        revised({"a": A}, steps)


def test_started_steps_stay_whether_or_not_they_are_repeated():
    b, c = Step("b", "x", ("a",)), Step("1.2", "x", ("b",))
    assert revised({"a": A}, [c, b]) == revised({"a": A}, [c, A, b]) == [A, b, c]
