from treadle.cli.asking import _meaning, _prompt
from treadle.core.grant import Action, Verdict
from treadle.runtime.questions import approval


def test_a_means_always_only_where_that_is_offered():
    action = Action("bash", "make", command="make")
    offered = approval("c1", action, Verdict("ask", always=("bash(make)",)))
    plain = approval("c1", action, Verdict("ask"))
    assert (_meaning("A\n", offered), _meaning("a\n", plain)) == ("always", "a")
    assert "always" in _prompt(offered)
    assert "always" not in _prompt(plain)
