from treadle.cli.questions import _prompt
from treadle.core.grant import Action, Verdict
from treadle.runtime.questions import approval, option_meant


def test_a_means_always_only_where_that_is_offered():
    action = Action("bash", "make", command="make")
    offered = approval("c1", action, Verdict("ask", always=("bash(make)",)))
    plain = approval("c1", action, Verdict("ask"))
    assert (option_meant("A\n", offered), option_meant("a\n", plain)) == ("always", None)
    assert "always" in _prompt(offered)
    assert "always" not in _prompt(plain)
