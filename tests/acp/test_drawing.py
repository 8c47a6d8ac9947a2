from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle.acp.drawing import Drawing, diffs
from treadle.core.events import Concluded, Record
from treadle.transcript.markdown import fenced
from treadle.workspace.diff import unified

LINES = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- x\n", "++ y\n", "@@ -1 +1 @@\n", "[\n"]))


@given(LINES.map("".join), LINES.map("".join))
@pytest.mark.slow
def test_each_hunk_is_a_piece_of_the_old_file_and_of_the_new(old, new):
    hunks = diffs(unified("f", old.encode(), new.encode()), Path("/p"))
    assert all(h.path == "/p/f" and h.old_text in old and h.new_text in new for h in hunks)
    assert sum(len(h.new_text) - len(h.old_text) for h in hunks) == len(new) - len(old)
    assert bool(hunks) == (old != new)


def test_output_cannot_leave_its_fence():
    assert fenced("```\n\x1b[31m# big") == "````\n```\n# big\n````"


def test_the_answer_that_a_cell_gives_reaches_the_editor(tmp_path):
    (update,) = Drawing(tmp_path).updates(Record("s", 1, 0, Concluded("[42]", is_json=True)))
    assert "json\n[42]\n" in update.content.text
