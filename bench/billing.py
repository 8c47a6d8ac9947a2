"""The workload of the measures that go by the tokens which the scripted model reports."""

from pathlib import Path

from treadle.models.profiles import PROFILES
from treadle.testing import Request, ScriptedModel, Turn, call, say
from treadle.testing.turns import TokenCounts

ASKS_FOR_A_SUMMARY = "The context is being compacted."
STEP_TOKENS = 2000
# With its call and the reply's signature, a read of this many lines comes to a step's tokens.
LINES = 95
SUMMARY = say("I have read the files in order, and found nothing wrong with them. " * 120)


def default_model(provider: str) -> str:
    return f"{provider}/{PROFILES[provider].models[0]}"


def write_files(folder: Path, count: int) -> None:
    """No two steps read the same file, as in real work."""
    (folder / "data").mkdir()
    for number in range(count):
        (folder / f"data/{number}.txt").write_text(f"{number:>079}\n" * LINES)


def read_file(number: int) -> Turn:
    return call("read", path=f"data/{number}.txt")


def unanswered(request: Request) -> str:
    """The text of the messages that follow the last reply."""
    texts = []
    for message in reversed(request.messages):
        if message.role == "assistant":
            break
        texts.append(message.text)
    return "\n".join(reversed(texts))


def bills(model: ScriptedModel) -> list[TokenCounts]:
    """The tokens of every request that was answered, summaries and side questions included."""
    return [request.outcome.usage for request in model.requests if request.outcome.usage]
