"""What each mode allows."""

from pathlib import Path

from treadle.core.grant import Action, Mode, Verdict

ALLOW = Verdict("allow")


def judge(action: Action, mode: Mode, workspace: Path) -> Verdict:
    if action.read_only or mode == "full":
        return ALLOW
    if mode == "read-only":
        return Verdict("deny", "this session is read-only")
    if mode == "ask":
        return Verdict("ask")
    for change in action.changes:
        if not Path(change.path).is_relative_to(workspace):
            return Verdict("ask", f"{change.path} is outside the workspace")
    return ALLOW
