"""`ask`: the model's own question. The driver parks on it, and the answer is the result."""

from treadle.core.events import Intent
from treadle.core.grant import Action
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.schema import Arguments, NonEmpty


class AskArguments(Arguments):
    question: NonEmpty
    options: list[str] | None = None


class Ask(Tool[AskArguments]):
    name = "ask"
    description = (
        "Ask the user a question and wait, perhaps for hours. Only for what you cannot find out or "
        "sensibly decide yourself. Options are suggested answers."
    )
    arguments = AskArguments
    read_only = True
    concurrent = False

    async def plan(self, args: AskArguments, context: Context) -> Action:
        question, options = args.question, tuple(args.options or ())
        return Action(self.name, question, read_only=True, question=question, options=options)

    async def run(self, args: AskArguments, intent: Intent, context: Context) -> Outcome:
        raise AssertionError("an action with a question is answered, never run")
