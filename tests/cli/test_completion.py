import shutil
import subprocess

import pytest
from click.shell_completion import ShellComplete

import treadle
from treadle.cli import main
from treadle.store.sqlite import FILE_NAME
from treadle.testing import say

# Each prints what its shell offers for `treadle show rel<Tab>`.
SCRIPTS = {
    "bash": """eval "$(treadle completion bash)"; COMP_WORDS=(treadle show rel); COMP_CWORD=2
        _treadle_completion treadle; echo "${COMPREPLY[@]}" """,
    "zsh": """compdef() { : }; _describe() { print -l -- $completions_with_descriptions }
        eval "$(treadle completion zsh)"; words=(treadle show rel); CURRENT=3
        _treadle_completion""",
    "fish": "treadle completion fish | source; complete -C 'treadle show rel'",
}


def offered(*words):
    found = ShellComplete(main.treadle, {}, "treadle", "").get_completions([*words[:-1]], words[-1])
    return [item.value for item in found]


@pytest.fixture
def release(model, project):
    model.script(say("ok"))
    prompt = "ship:\n$(touch ran), now"
    treadle.run(prompt, model=model.name, base_url=model.url, cwd=project, session="release")


def test_commands_flags_and_sessions_complete(release):
    assert offered("res") == ["resume"]
    assert offered("run", "--mode", "r") == ["read-only"]
    assert offered("show", "re") == offered("run", "--session", "") == ["release"]
    assert offered("show", "x") == offered("send", "release", "") == []


def test_completing_makes_no_home_and_says_nothing_of_a_broken_one(home):
    assert offered("show", "") == [] and not home.exists()
    home.mkdir()
    (home / FILE_NAME).write_text("not a database" * 100)
    assert offered("show", "") == []


@pytest.mark.slow
@pytest.mark.parametrize("shell", SCRIPTS)
def test_a_real_shell_offers_the_session(shell, release, project):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    done = subprocess.run(
        [shell, "-c", SCRIPTS[shell]], cwd=project, capture_output=True, text=True, timeout=60
    )
    assert done.stdout.startswith("release") and done.stdout.count("\n") == 1, done.stderr
    assert not (project / "ran").exists()
