import subprocess

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from treadle.workspace import diff

lines = st.lists(st.sampled_from([b"a\n", b"b\n", b"\n", b"same\n" * 8, b"c"])).map(b"".join)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(before=lines, after=lines)
def test_git_can_apply_the_diff(project, before, after):
    (project / "file").write_bytes(before)
    if patch := diff.unified("file", before, after):
        command = ["git", "apply", "-p0", "--whitespace=nowarn"]
        subprocess.run(command, input=patch.encode(), cwd=project, check=True)
    assert (project / "file").read_bytes() == after


def test_a_huge_diff_is_whole_until_it_is_shortened():
    whole = diff.unified("file", b"a\nb\n" * 50_000, b"c\nb\n" * 50_000)
    assert whole.count("\n+c") == 50_000
    patch = diff.shortened(whole)
    assert len(patch) < diff.MAX_DIFF_CHARS + 100
    assert patch.endswith("[The rest of the diff is not shown.]\n")
