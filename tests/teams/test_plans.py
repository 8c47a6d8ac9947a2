import pytest

from treadle.core.errors import ToolError
from treadle.teams.plans import MAX_STEPS, PlanStep, revised

A = PlanStep("a", "first")


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([PlanStep("b", "x", ("c",)), PlanStep("c", "x", ("b",))], "cycle: b -> c -> b"),
        ([PlanStep("b", "x", ("b",))], "cycle: b -> b"),
        ([PlanStep("b", "x", ("z",))], "unknown step, 'z'. The ids are: a, b"),
        ([PlanStep("a", "changed")], "already started"),
        ([PlanStep("b", "x"), PlanStep("b", "x")], "Two steps"),
        ([PlanStep("A", "x")], "Two steps"),
        ([PlanStep("../b", "x")], "cannot be an id"),
        ([PlanStep("b.lock", "x")], "cannot be an id"),
        ([PlanStep("b", "x", check="true", gate=True)], "gate"),
        ([PlanStep(f"s{n}", "x") for n in range(MAX_STEPS)], "at most"),
    ],
)
def test_a_plan_that_cannot_work_is_refused_with_the_reason(steps, reason):
    with pytest.raises(ToolError, match=reason):
        revised({"a": A}, steps)


def test_started_steps_stay_whether_or_not_they_are_repeated():
    b, c = PlanStep("b", "x", ("a",)), PlanStep("1.2", "x", ("b",))
    assert revised({"a": A}, [c, b]) == revised({"a": A}, [c, A, b]) == [A, b, c]
