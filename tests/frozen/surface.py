"""Every public name, one a line, read from the product itself.

A line is a promise, so none may go. The exception is `OWNER needs NAME`, which is a demand on the
caller: it may go, and an owner that is already public may not gain one.
"""

import inspect
import re
import typing
from importlib import import_module
from pathlib import Path

import click
from msgspec import NODEFAULT
from msgspec import inspect as types

import treadle
from treadle import testing
from treadle.cli import main
from treadle.core import events, keys, live, mail
from treadle.evals.sources.file import TaskLine
from treadle.kernel.program.functions import Functions
from treadle.loops.definition import Loop
from treadle.loops.recipes.catalog import RecipeFile
from treadle.loops.recipes.ledger import LedgerEntry
from treadle.loops.recipes.plan import RecipePlan
from treadle.server.application import ROUTES
from treadle.server.routing import JSON
from treadle.settings.choices import Choices
from treadle.settings.config import ConfigFile
from treadle.slash.table import COMMANDS as SLASH_COMMANDS
from treadle.tools.base import Tool

FILE = Path(__file__).with_name("surface.txt")
NEEDS = " needs "
# Treadle sets it for a process of its own.
PRIVATE_VARIABLES = {"TREADLE_WEBHOOK"}


def recorded():
    return set(FILE.read_text().splitlines())


def breaches(promised, present):
    """What a program that was written against `promised` would now trip over."""
    gone = [f"gone: {line}" for line in promised - present if NEEDS not in line]
    new = [line for line in present - promised if NEEDS in line]
    return sorted(gone + [f"new: {line}" for line in new if line.split(NEEDS)[0] in promised])


def declared():
    sources = [path.read_text() for path in _sources()]
    variables = {name for text in sources for name in re.findall(r"\bTREADLE_\w+", text)}
    return {
        *_command(main.treadle, "command treadle"),
        *(f"slash /{name}" for name in SLASH_COMMANDS),
        *(f"variable {name}" for name in variables - PRIVATE_VARIABLES),
        *_shape("config", ConfigFile),
        *_shape("recipe", RecipeFile),
        *_shape("loop", Loop),
        *_shape("task", TaskLine),
        *_tagged(),
        *_stored(),
        *_tools(),
        *_routes(),
        *_library(),
    }


def _sources():
    return sorted(Path(treadle.__file__).parent.rglob("*.py"))


def _command(command, place):
    yield place
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    for each in command.params:
        names = [f"#{arguments.index(each) + 1}"] if each in arguments else each.opts
        for name in (*names, *each.secondary_opts):
            switch = getattr(each, "is_flag", False) or getattr(each, "count", False)
            yield f"{place} {name}{'' if switch else ' VALUE'}"
            yield from (f"{place} {name} = {word}" for word in getattr(each.type, "choices", ()))
            if each.multiple or each.nargs == -1:
                yield f"{place} {name} repeats"
        if each.required:
            yield f"{place}{NEEDS}{names[0]}"
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in main.COMMANDS if command is main.treadle else command.list_commands(context):
            yield from _command(command.get_command(context, name), f"{place} {name}")


def _shape(place, kind, *, taken=True):
    """`taken` is whether Treadle reads it. What it only gives out may gain any field."""
    return _described(place, types.type_info(kind), taken, ())


def _described(place, kind, taken, within):
    match kind:
        case types.Metadata():
            yield from _described(place, kind.type, taken, within)
        case types.UnionType():
            for each in kind.types:
                tag = getattr(each, "tag", None)
                yield from _described(f"{place} {tag}" if tag else place, each, taken, within)
        case types.LiteralType():
            yield from (f"{place} = {value}" for value in kind.values)
        case types.CollectionType():
            yield from _described(f"{place} []", kind.item_type, taken, within)
        case types.DictType():
            yield from _described(f"{place} *", kind.value_type, taken, within)
        case _ if hasattr(kind, "fields"):
            yield place
            for field in kind.fields if kind.cls not in within else ():
                name = field.encode_name
                yield from _described(f"{place} {name}", field.type, taken, (*within, kind.cls))
                if taken and field.required:
                    yield f"{place}{NEEDS}{name}"
                if taken and field.default is not NODEFAULT and _is_meaning(field.default):
                    yield f"{place} {name} default {field.default!r}"
        case _:
            yield f"{place} : {type(kind).__name__.removesuffix('Type').lower()}"


def _is_meaning(default):
    """A number may be tuned, and None means that there is no default."""
    return isinstance(default, bool | str)


def _tagged():
    yield from _shape("event", events.Stored)
    yield from _shape("mail", mail.Body)
    for kind in vars(live).values():
        if inspect.isclass(kind) and kind.__module__ == live.__name__:
            yield from _shape(f"event {kind.__struct_config__.tag}", kind, taken=False)


def _stored():
    """Not public, but a home holds them. No recorded home has every one, such as a fleet's."""
    declared = declared_keys()
    for kind, known in (("note", declared.NOTES), ("option", declared.OPTIONS)):
        for name, key in known.items():
            yield from _shape(f"stored {kind} {name}", key.type)
    for name, kind in {"choices": Choices, "ledger": LedgerEntry, "recipe": RecipePlan}.items():
        yield from _shape(f"stored {name}", kind)


def declared_keys():
    """`core.keys`, once every module that declares a key has been imported."""
    _modules_with(r"= (Note|Option)\[")
    return keys


def _modules_with(pattern):
    top = Path(treadle.__file__).parents[1]
    paths = [path for path in _sources() if re.search(pattern, path.read_text(), re.MULTILINE)]
    names = (".".join(path.relative_to(top).with_suffix("").parts) for path in paths)
    return [import_module(name.removesuffix(".__init__")) for name in names]


def _tools():
    for module in _modules_with(r'^    (name = "|arguments = [A-Z])'):
        for kind in vars(module).values():
            if inspect.isclass(kind) and issubclass(kind, Tool) and hasattr(kind, "name"):
                yield from _shape(f"tool {kind.name}", kind.arguments)


def _routes():
    """The page's own requests ship with the page, so only its addresses are promised."""
    for route in ROUTES:
        place = f"route {route.method} {route.path}"
        if not route.documented:
            yield from [place] * (route.media == "text/html" and not place.endswith("/stream"))
            continue
        yield from (place, f"{place} status {route.status}", f"{place} media {route.media}")
        for name, _, kind, required in route.parameters:
            yield from _shape(f"{place} {name}", kind)
            if required and name != "body":
                yield f"{place}{NEEDS}{name}"
        if route.media == JSON:
            yield from _shape(f"{place} reply", route.hints["return"], taken=False)


def _library():
    for module in (treadle, testing):
        for name in module.__all__:
            yield from _object(f"python {module.__name__}.{name}", getattr(module, name))
    for name, value in Functions(None).names().items():
        yield from _object(f"kernel {name}", value)


def _object(place, value):
    yield place
    if inspect.isroutine(value):
        yield from _signature(place, value)
    elif inspect.isclass(value):
        yield from _class(place, value)


def _class(place, kind):
    public = {*treadle.__all__, *testing.__all__, "Exception"}
    yield from (
        f"{place} is {base.__name__}" for base in kind.__mro__[1:] if base.__name__ in public
    )
    ours = [base for base in kind.__mro__ if base.__module__.startswith("treadle.")]
    for base in ours:
        for name in (*vars(base), *inspect.get_annotations(base)):
            if re.fullmatch(r"[a-z]\w*|__(a?enter|a?exit|a?iter|add|bool|call)__", name):
                yield from _object(f"{place}.{name}", getattr(kind, name, None))
        if inspect.isfunction(init := vars(base).get("__init__")):
            assigned = init.__code__.co_filename != "<string>" and inspect.getsource(init)
            yield from (f"{place}.{name}" for name in _attributes(assigned or ""))
    # Only Treadle makes a handle.
    is_made = kind not in (treadle.Run, treadle.Session)
    if is_made and (inspect.isfunction(kind.__init__) or hasattr(kind, "__struct_fields__")):
        yield from _signature(place, kind)


def _attributes(source):
    return re.findall(r"\bself\.([a-z]\w*)(?:: [^=\n]+)? = ", source)


def _signature(place, function):
    yield f"{place} {'async' if inspect.iscoroutinefunction(function) else 'plain'}"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for number, each in enumerate(parameters, 1):
        if each.kind is each.VAR_POSITIONAL:
            yield f"{place} *"
        elif each.kind is each.VAR_KEYWORD:
            unpacked = typing.get_origin(each.annotation) is typing.Unpack
            keys = typing.get_args(each.annotation)[0].__annotations__ if unpacked else ["**"]
            yield from (f"{place} {key}=" for key in keys)
        else:
            yield from _parameter(place, number, each)


def _parameter(place, number, parameter):
    name = f"#{number}" if parameter.kind is parameter.POSITIONAL_ONLY else parameter.name
    if parameter.kind is not parameter.POSITIONAL_ONLY:
        yield f"{place} {name}="
    if parameter.kind is not parameter.KEYWORD_ONLY:
        yield f"{place} #{number} {name}"
    if parameter.default is parameter.empty:
        yield f"{place}{NEEDS}{name}"
    elif _is_meaning(parameter.default):
        yield f"{place} {name} default {parameter.default!r}"
