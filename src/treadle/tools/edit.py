"""`edit`: replaces exact passages of a file, all of them or none."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from treadle.core.errors import ToolError
from treadle.core.grant import FileChange
from treadle.tools.base import Context, Outcome
from treadle.tools.edit_base import FileChangingTool, Revision
from treadle.tools.schema import Arguments, NonEmpty
from treadle.workspace import text


class Replacement(Arguments):
    old_text: str
    new_text: str
    replace_all: bool = False


class EditArguments(Arguments):
    path: NonEmpty
    edits: Annotated[list[Replacement], Meta(min_length=1)]


class EditTool(FileChangingTool[EditArguments]):
    name = "edit"
    description = (
        "Replace text in a file. Each old_text must match exactly one place (unless replace_all) "
        "in the file as it is before this call, whitespace included, and must not overlap another. "
        "If any edit fails, none is made."
    )
    arguments = EditArguments

    def revisions(self, args: EditArguments, context: Context) -> Sequence[Revision]:
        def revise(old: bytes | None) -> bytes:
            if old is None:
                raise ToolError(f"{args.path} does not exist. To create it, use write.")
            if text.is_binary(old):
                raise ToolError(f"{args.path} is binary, or text in UTF-16. Change it with bash.")
            try:
                pairs = [(edit.old_text, edit.new_text) for edit in args.edits]
                everywhere = {edit.old_text for edit in args.edits if edit.replace_all}
                new = text.replace(old, pairs, everywhere)
            except ToolError as error:
                raise ToolError(f"{args.path} was not changed. {error}") from None
            if new == old:
                raise ToolError(f"These edits would leave {args.path} as it is.")
            return new

        return [Revision(args.path, revise)]

    def report(
        self, args: EditArguments, changes: Sequence[FileChange], context: Context
    ) -> Outcome:
        (change,) = changes
        assert change.after
        if context.state.seen.get(change.path, change.before) != change.before:
            # The other change is still unseen, so `write` has to go on refusing to lose it.
            return Outcome(f"Edited {args.path}. It had also changed since you last saw it.")
        return Outcome(f"Edited {args.path}.", seen={change.path: change.after})
