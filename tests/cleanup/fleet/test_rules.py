from hypothesis import given
from hypothesis import strategies as st

from treadle.cleanup.fleet.rules import (
    DAY,
    CloneFacts,
    RefFacts,
    SessionFacts,
    why_clone_stays,
    why_ref_stays,
)

flag, seconds = st.booleans(), st.floats(0, 30 * DAY)
standings = st.builds(SessionFacts, st.just("s"), flag, flag, flag, flag, flag)
places = st.sampled_from(["current", "left", "unrecorded"])


@given(st.builds(CloneFacts, places, standings, seconds, flag, flag), seconds)
def test_no_clone_goes_from_under_work_or_with_the_only_copy_of_it(clone, older_than):
    session = clone.session
    if not why_clone_stays(clone, older_than):
        assert not clone.runs_command
        if clone.place == "current":
            assert not session.at_work
            assert clone.pushed or session.spent or session.old
        if clone.place == "left" and not clone.pushed:
            assert clone.idle >= min(DAY, older_than)


@given(st.builds(RefFacts, standings, flag, flag, flag, flag))
def test_no_ref_goes_that_is_foreign_needed_or_the_only_copy(ref):
    session = ref.session
    if not why_ref_stays(ref):
        assert ref.ours
        assert not (ref.named and session.tree_at_work)
        assert not ref.latest or ref.on_branch or session.spent or session.discarded or session.old
