"""What a run was started with, and what it is allowed to do."""

from typing import Any, Literal

from treadle.core.content import Value

Mode = Literal["read-only", "ask", "auto", "full"]
Think = Literal["off", "minimal", "low", "medium", "high", "max"]

DEFAULT_MAX_STEPS = 1000


class Limits(Value, frozen=True):
    """Each covers one whole run, across its resumes."""

    steps: int = DEFAULT_MAX_STEPS
    tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None


class Rules(Value, frozen=True):
    """Patterns such as `bash(git status*)`. A deny beats an ask, which beats an allow."""

    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()


class Grant(Value, frozen=True):
    mode: Mode = "auto"
    # None offers every tool that the mode allows.
    tools: tuple[str, ...] | None = None
    limits: Limits = Limits()
    rules: Rules = Rules()


class RunSettings(Value, frozen=True):
    """Recorded when a run starts, so that any runner resumes it in the same way."""

    cwd: str
    model: str
    base_url: str | None = None
    # None leaves reasoning to the provider's default.
    think: Think | None = None
    context_window: int | None = None
    fallbacks: tuple[str, ...] = ()
    grant: Grant = Grant()
    # Names the account that the run spends from. A child has its root's.
    budget: str = ""
    # A child wraps up at its step limit, and leaves the other limits to its root to ask about.
    delegated: bool = False
    # Tools that the embedding program supplies, and has to supply again to resume.
    extra_tools: tuple[str, ...] = ()
    # What features were asked to do, under each feature's name.
    options: dict[str, Any] = {}


class FileChange(Value, frozen=True):
    """A resolved path with the hashes of its content. None means that there is no file."""

    path: str
    before: str | None
    after: str | None


class Action(Value, frozen=True):
    """What a call would do: what the grant is checked against, and what the user approves.

    An approval holds only while planning the call again gives an equal action.
    """

    tool: str
    # The exact command, or the path, or the arguments. It reads well after the tool's name.
    summary: str
    read_only: bool = False
    reads: tuple[str, ...] = ()
    changes: tuple[FileChange, ...] = ()
    command: str | None = None
    diff: str = ""
    # Why the tool itself wants the user asked first, in every mode but `full`.
    caution: str = ""
    # The command runs under the operating system's sandbox, which holds it to the mode.
    confined: bool = False
    # A call that only asks the user something. The answer is its result.
    question: str | None = None
    options: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.tool}: {self.summary}"


class Verdict(Value, frozen=True):
    decision: Literal["allow", "ask", "deny"]
    reason: str = ""
