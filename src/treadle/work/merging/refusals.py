"""The errors with which a merge or a pull request is refused, having changed nothing."""

from collections.abc import Iterable

from treadle.core.errors import TreadleError
from treadle.core.text import path_text
from treadle.work import CheckResult, Refusal
from treadle.workspace.git import Git
from treadle.workspace.worktrees.merging import Conflict


class Unproven(TreadleError):
    """A check or a hook has failed, or the run did not complete. It can be handed back."""

    def __init__(
        self, message: str, hint: str, *, protected: bool = False, of_message: bool = False
    ) -> None:
        super().__init__(message, hint)
        # Whether protected files are why, or a hook's objection to the commit's message.
        self.protected = protected
        self.of_message = of_message


class BothChanged(Conflict):
    """The session and the checkout's branch changed the same lines. It can be handed back."""

    def __init__(self, session: str, branch: str, paths: Iterable[str]) -> None:
        hint = f"{next_steps(session, force=False)} To settle it by hand, run `git merge {branch}`."
        super().__init__("both sides changed these files", paths, hint)


CAN_BE_HANDED_BACK = (Unproven, BothChanged)


def as_refusal(error: Unproven | BothChanged) -> Refusal:
    if isinstance(error, BothChanged):
        return Refusal(error.message)
    return Refusal(error.message, error.protected, error.of_message)


class TargetMoved(Exception):
    """The checkout has another commit or branch than the one on which the merge was tried."""


def target_of(git: Git) -> str:
    return git.current_branch() or "HEAD"


def require_target(git: Git, target: str, commit: str) -> None:
    if (target_of(git), git.commit_id("HEAD")) != (target, commit):
        raise TargetMoved


def next_steps(session: str, *, force: bool = True) -> str:
    text = f"Nothing was changed. `treadle merge {session} --hand-back` has the session mend it"
    return f"{text}, and --force takes it as it is." if force else f"{text}."


def refused_by(hook: CheckResult, session: str, message: str, *, confined: bool) -> Unproven:
    text = indented(f"your {hook.command} hook refused the commit ({hook.ending})", hook.output)
    hint = next_steps(session, force=False)
    if of_message := hook.command == "commit-msg":
        text += "\n  " + indented("The commit's message, which a new one would replace", message)
        hint += " `treadle merge -m` takes a message of your own."
    if confined:
        hint += " With nobody there, the hook ran in the sandbox. At a terminal, it does not."
    return Unproven(text, hint, of_message=of_message)


def holding_credentials(paths: Iterable[str]) -> str:
    listed = "\n".join(map(path_text, paths))
    return indented("a credential from this machine's variables or .env files is in", listed)


def indented(heading: str, text: str) -> str:
    """Puts a command's output, or a list, under the first line of an error."""
    return "\n    ".join([f"{heading}:", *text.splitlines()]) if text.strip() else heading
