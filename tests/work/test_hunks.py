"""Hunks are what git would apply, whatever the files hold and whatever the repository says."""

import os
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.teams.scene import git
from treadle.work.diffs import hunks
from treadle.work.diffs.blame import Step, Version, blame
from treadle.work.diffs.generated import generated_files
from treadle.work.diffs.hunks import Pair, diff_pairs, read_diff, read_whole
from treadle.workspace.git import open_checkout

# Some of these look like a patch's own lines, and some end a line for Python and not for git.
LINES = [b"a", b"b", b"", b"diff --git a/0 b/1", b"@@ -1 +1 @@", b"\\ x", b"\r", b"\xff\x0c\0"]
CONTENTS = st.lists(st.sampled_from(LINES), max_size=14).map(b"\n".join)


def applied(old, found):
    lines = [f"{line}\n" for line in hunks.lines_of(old)]
    for hunk in reversed(found):
        new, last = [], ""
        for line in hunk.lines:
            if line[0] in " +":
                new.append(f"{line[1:]}\n")
            elif line[0] == "\\" and last in " +":
                new[-1] = new[-1][:-1]
            last = line[0]
        lines[hunk.old - 1 : hunk.old - 1 + hunk.old_count] = new
    ends_the_same = not found or found[-1].old + found[-1].old_count <= len(hunks.lines_of(old))
    text = "".join(lines).encode(errors="surrogateescape")
    return text.removesuffix(b"\n") if ends_the_same and not old.endswith(b"\n") else text


@settings(max_examples=15)
@given(st.lists(st.builds(Pair, CONTENTS, CONTENTS), max_size=12), st.sampled_from([0, 3]))
def test_the_hunks_lead_from_each_old_content_to_its_new_one(pairs, context):
    for (old, new), found in zip(pairs, diff_pairs(pairs, context), strict=True):
        assert applied(old, found) == new
        for _, was, now, text in (row for hunk in found for row in hunk.numbered()):
            assert not was or hunks.lines_of(old)[was - 1] == text
            assert not now or hunks.lines_of(new)[now - 1] == text


@pytest.fixture
def tree(project):
    """Writes files, or removes those given as None, and returns the tree of all that is there."""
    git(project, "init", "-q")

    def tree(files):
        for name, content in files.items():
            path = project / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink() if content is None else path.write_bytes(content)
        git(project, "add", "-A")
        return git(project, "write-tree")

    return tree


def test_no_attribute_or_setting_hides_a_change(tree, project):
    old = tree({"a.py": b"safe\n"})
    git(project, "config", "diff.blind.textconv", "true")
    git(project, "config", "diff.ignoreSubmodules", "all")
    rules = b"a.py -diff linguist-generated\nb.sh diff=blind\n"
    ignored = b'[submodule "lib"]\npath = lib\nignore = all\n'
    files = {".gitattributes": rules, ".gitmodules": ignored, "a.py": b"evil\n"}
    tree(files | {"b.sh": b"#\0\nrm -r x\n"})
    git(project, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    repository = open_checkout(project)
    found = read_diff(repository, old, git(project, "write-tree"))
    lines = {file.path: file.hunks[0].lines for file in found}
    assert lines["a.py"] == ["-safe", "+evil"]
    assert lines["b.sh"] == ["+#\0", "+rm -r x"]
    assert lines["lib"] == [f"+Submodule commit {'1' * 40}"]
    assert generated_files(repository, old, found) == {}


def test_renames_modes_links_binaries_and_odd_names(tree, project):
    odd, text = os.fsdecode(b'z/"a\n\xff b'), b"one\ntwo\nthree\nfour\n"
    old = tree({"was.txt": text, "run": b"x\n", "link": b"a file\n", "gone": b"bye\n"})
    (project / "run").chmod(0o755)
    (project / "link").unlink()
    (project / "link").symlink_to("/etc/passwd")
    changed = {"was.txt": None, "now.txt": text + b"five\n", "gone": None, "empty": b""}
    new = tree(changed | {odd: b"odd\n", "x.bin": b"\0\xff"})
    found = read_diff(open_checkout(project), old, new)
    assert [(it.path, it.status, it.added, it.removed, it.binary) for it in found] == [
        (odd, "added", 1, 0, False),
        ("empty", "added", 0, 0, False),
        ("gone", "deleted", 0, 1, False),
        ("link", "changed", 1, 1, False),
        ("now.txt", "renamed", 1, 0, False),
        ("run", "changed", 0, 0, False),
        ("x.bin", "added", 0, 0, True),
    ]
    assert "+/etc/passwd" in found[3].hunks[0].lines
    assert read_whole(open_checkout(project), found[-1], as_text=True).added == 1


def test_only_a_file_that_is_large_itself_is_left_out(tree, project, monkeypatch):
    monkeypatch.setattr(hunks, "MAX_FILE_BYTES", 30_000)
    monkeypatch.setattr(hunks, "BATCH_BYTES", 1)
    files = {"a": b"x\n" * 6000, "b": b"small\n", "c": b"y" * 40_000, "d": b"small\n"}
    found = read_diff(open_checkout(project), tree({}), tree(files))
    sizes = [(it.large, it.added, len(it.hunks)) for it in found]
    assert sizes == [(True, 6000, 0), (False, 1, 1), (True, 0, 0), (False, 1, 1)]
    assert len(read_whole(open_checkout(project), found[0]).hunks[0].lines) == 6000


@pytest.mark.parametrize("start, end", [(b"", b"\n"), (b"\xef\xbb\xbf", b"\r\n\r\n")])
def test_generated_files_are_known_by_name_shape_or_an_earlier_attribute(tree, project, start, end):
    rules = [b"*.pb.go linguist-generated=true", b"own.lock -linguist-generated", b""]
    old = tree({"api/.gitattributes": start + end.join(rules), "app.js": b"a()\n" * 50})
    names = ["api/v1/x.pb.go", "api/own.lock", "uv.lock", "x.pb.go", "x.min.js"]
    new = tree(dict.fromkeys(names, b"x\n") | {"app.js": b"b();" * 500, "dist.js": b"c();" * 500})
    repository = open_checkout(project)
    assert generated_files(repository, old, read_diff(repository, old, new)) == {
        "api/v1/x.pb.go": "generated",
        "uv.lock": "lock file",
        "x.min.js": "minified",
        "dist.js": "minified",
    }


def blamed(*versions):
    """Takes each version's one-letter lines and its step's name, and names each hunk's steps."""
    made = [
        Version("".join(f"{line}\n" for line in text).encode(), name and Step("s", name, "", 1))
        for text, name in versions
    ]
    pairs = [Pair(a.content, b.content) for a, b in pairwise(made)]
    [shown] = diff_pairs([Pair(made[0].content, made[-1].content)], 0)
    return [[step.name for step in each] for each in blame(shown, made, diff_pairs(pairs, 0))]


def test_a_hunk_is_given_to_the_steps_whose_lines_it_has():
    start = ("abcdef", None)
    assert blamed(start, ("aXbcdef", "add"), ("aXbcef", "cut")) == [["add"], ["cut"]]
    assert blamed(start, ("aXbcdef", "first"), ("aYbcdef", "second")) == [["second"]]
    assert blamed(start, ("aXbcdef", "one"), ("aXYbcdef", "two")) == [["one", "two"]]
    # The user's own line, and the same text written by two steps.
    assert blamed(start, ("Xabcdef", "one"), ("XabcdefU", None)) == [["one"], []]
    assert blamed(start, ("Xabcdef", "one"), ("XabcdefX", "two")) == [["one"], ["two"]]
    # An undo and its redo, and two workers that began side by side.
    assert blamed(start, ("Xabcdef", "one"), start, ("Xabcdef", None)) == [["one"]]
    side_by_side = [("Xabcdef", "one"), start, ("abcdefY", "two"), ("XabcdefY", None)]
    assert blamed(start, *side_by_side) == [["one"], ["two"]]
