"""The `tool` decorator, which makes a tool of a Python function."""

import asyncio
import contextvars
import functools
import inspect
import re
import threading
import typing
from collections.abc import Callable
from concurrent.futures import Future
from typing import Annotated, Any, Generic, ParamSpec, Protocol, TypeVar, overload

import msgspec

from treadle.core.errors import ToolError, UsageError
from treadle.core.events import Intent
from treadle.tools.base import Context, Outcome, Tool
from treadle.tools.bounds import head
from treadle.tools.schema import Arguments

P = ParamSpec("P")
R = TypeVar("R")

# What every provider accepts.
LEGAL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


class FunctionTool(Tool[Arguments], Generic[P, R]):
    """A function that a model can call. Python code calls it as before."""

    takes_other_spellings = False

    def __init__(
        self, function: Callable[P, R], *, read_only: bool = False, idempotent: bool = False
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.name = getattr(function, "__name__", "")
        if not LEGAL_NAME.fullmatch(self.name):
            raise UsageError(
                f"{self.name or function!r} cannot be a tool's name",
                "Use a function whose name is up to 64 ASCII letters, digits and underscores.",
            )
        self.description = inspect.getdoc(function) or ""
        self.read_only = read_only
        self.idempotent = idempotent or read_only
        self._function = function
        try:
            self.arguments = _arguments_of(function)
            msgspec.json.encode(self.spec)
        except (TypeError, NameError) as error:
            raise UsageError(
                f"{self.name} cannot be a tool: {error}",
                "Give it named parameters, with types that JSON can carry and its module defines.",
            ) from None

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def summary(self, args: Arguments) -> str:
        return msgspec.json.encode(args, order="deterministic").decode()

    async def run(self, args: Arguments, intent: Intent, context: Context) -> Outcome:
        given = msgspec.structs.asdict(args)
        given = {name: value for name, value in given.items() if value is not msgspec.UNSET}
        try:
            value = await _call(self._function, given)
        except ToolError as error:
            return Outcome(_bounded(str(error)), is_error=True)
        except (Exception, SystemExit) as error:
            return Outcome(_bounded(f"{type(error).__name__}: {error}"), is_error=True)
        return Outcome(_bounded(_as_text(value)))


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool(
    function: Callable[P, R], /, *, read_only: bool = False, idempotent: bool = False
) -> FunctionTool[P, R]: ...
@overload
def tool(*, read_only: bool = False, idempotent: bool = False) -> _Decorator: ...
def tool(
    function: Callable[P, R] | None = None, /, *, read_only: bool = False, idempotent: bool = False
) -> FunctionTool[P, R] | _Decorator:
    """Makes a tool of a function. The model is shown its name, docstring and signature.

    If a crash cuts a call off, the user is asked what happened. A `read_only` function (it changes
    nothing) or an `idempotent` one (twice is the same as once) is simply called again.
    """
    if function is None:
        return functools.partial(FunctionTool, read_only=read_only, idempotent=idempotent)
    return FunctionTool(function, read_only=read_only, idempotent=idempotent)


def _arguments_of(function: Callable[..., Any]) -> type[Arguments]:
    hints = typing.get_type_hints(function, include_extras=True)
    fields: list[Any] = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"the parameter {name} is variadic or positional-only")
        default = parameter.default
        if default is parameter.empty:
            default = msgspec.NODEFAULT
        elif not isinstance(default, str | int | float | None):
            # It may not be JSON, so the argument is left out and Python supplies it.
            default = msgspec.UNSET
        fields.append((name, _described(hints.get(name, Any)), default))
    arguments = msgspec.defstruct("Call", fields, bases=(Arguments,), kw_only=True)
    return typing.cast(type[Arguments], arguments)


def _described(hint: Any) -> Any:
    """Reads the string in `Annotated[int, "how many"]` as a description."""
    for annotation in getattr(hint, "__metadata__", ()):
        if isinstance(annotation, str):
            return Annotated[hint, msgspec.Meta(description=annotation)]
    return hint


async def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(**arguments)
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(**arguments))
        except StopIteration:
            # An asyncio future refuses this one exception, and would never finish.
            future.set_exception(RuntimeError("the function raised StopIteration"))
        except BaseException as error:
            future.set_exception(error)

    # An executor's threads are joined at exit, so one stuck function would hold the process.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    value = await asyncio.wrap_future(future)
    return await value if inspect.isawaitable(value) else value


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return msgspec.json.encode(value, enc_hook=str).decode()
    except (TypeError, ValueError, RecursionError):
        # The effect has happened, so an awkward value must not make the call look failed.
        return repr(value)


def _bounded(text: str) -> str:
    kept = head(text)
    if len(kept) == len(text):
        return kept
    return f"{kept}\n[Only the first {len(kept):,} of {len(text):,} characters are shown.]"
