"""How each contestant is started. Given the server's URL, a function here returns the command."""

import compileall
import json
import os
import sys
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import treadle as package
from bench import install
from bench.place import BYTECODE, PROGRAMS, Command

CODEX = "0.177.3"
PI = "1.10.0"
PYDANTIC_AI = "2.82.0"
LAST_RELEASE = "9d7286a"

PROMPT = "Read data.txt until you are told to stop."
# No contestant compacts or stops early: every request carries the whole history.
CONTEXT_WINDOW = 100_000_000
MAX_STEPS = 1_000_000
IN_FLIGHT = 256
OPENAI_KEY = {"OPENAI_API_KEY": "dummy"}
TREADLE_CONFIG = f"""\
[providers.openai-chat]
max_requests = {IN_FLIGHT}
models.scripted.context_window = {CONTEXT_WINDOW}
"""
CODEX_CONFIG = """\
model = "scripted"
model_provider = "mock"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false

[features]
plugins = false
remote_plugin = false
apps = false
daemon_updates = false
daemon_auto_start = false

[model_providers.mock]
name = "mock"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""

# The contestants and real projects that have been used so far.
versions = {"Treadle": version("treadle")}


def treadle(*words: str | Path) -> Command:
    _prepare_treadle()
    return Command([Path(sys.executable).with_name("treadle"), *words])


def treadle_run(url: str, *options: str) -> Command:
    """In the default mode, so with the sandbox and with snapshots."""
    model = ["--model", "openai-chat/scripted", "--base-url", url]
    limits = ["--max-steps", str(MAX_STEPS), "--context-window", str(CONTEXT_WINDOW)]
    return treadle("run", *model, *limits, *options, PROMPT)


def last_release(url: str) -> Command:
    """The same run, by the last release."""
    _, python = treadle_pythons()
    return Command([python.with_name("treadle"), *treadle_run(url).words[1:]])


def treadle_responses(url: str) -> Command:
    """Over the API that Codex speaks."""
    return replace(treadle_run(url, "--model", "openai/scripted"), env=OPENAI_KEY)


def treadle_library(url: str, sessions: int = 1) -> Command:
    return treadle_program("treadle_sessions.py", url, PROMPT, str(sessions))


def treadle_program(name: str, *arguments: str) -> Command:
    _prepare_treadle()
    return Command(
        [sys.executable, PROGRAMS / name, *arguments],
        home_files={".treadle/config.toml": TREADLE_CONFIG},
    )


def treadle_pythons() -> tuple[Path, Path]:
    """The Python that has this code, and one that has the last release."""
    _prepare_treadle()
    versions["Treadle's last release"] = LAST_RELEASE
    return Path(sys.executable), install.treadle_at(LAST_RELEASE)


@cache
def _prepare_treadle() -> None:
    """Compile the modules that load on first use, which a warm-up run may not reach."""
    sys.pycache_prefix = str(BYTECODE)
    compileall.compile_dir(Path(package.__file__).parent, quiet=1)


def pi(url: str) -> Command:
    commands = install.npm_package("@earendil-works/pi-coding-agent", PI)
    node = install.node()
    versions["pi"] = f"{PI} on Node.js {'.'.join(map(str, install.node_version(node)))}"
    provider = {
        "baseUrl": url,
        "api": "openai-completions",
        "apiKey": "dummy",
        "models": [{"id": "scripted", "contextWindow": CONTEXT_WINDOW}],
    }
    settings = {"compaction": {"enabled": False}, "enableInstallTelemetry": False}
    return Command(
        [node, commands / "pi", "--provider", "mock", "--model", "scripted", "-p", PROMPT],
        env={
            "PATH": os.pathsep.join([str(node.parent), os.defpath]),
            "PI_OFFLINE": "1",
            "PI_TELEMETRY": "0",
            "PI_SKIP_VERSION_CHECK": "1",
        },
        home_files={
            ".pi/agent/models.json": json.dumps({"providers": {"mock": provider}}),
            ".pi/agent/settings.json": json.dumps(settings),
        },
    )


def codex(url: str) -> Command:
    commands = install.npm_package("@openai/codex", CODEX)
    versions["Codex CLI"] = CODEX
    return Command(
        [install.node(), commands / "codex", "exec", "--sandbox", "workspace-write", PROMPT],
        env=OPENAI_KEY,
        home_files={".codex/config.toml": f'{CODEX_CONFIG}base_url = "{url}"\n'},
    )


def codex_binary(url: str) -> Command:
    """The program that npm's launcher starts, which other installers put on the path itself."""
    launched = codex(url)
    _, launcher, *arguments = launched.words
    (binary,) = Path(launcher).parents[1].glob("@openai/codex-*/vendor/*/bin/codex")
    return replace(launched, words=[binary, *arguments])


def pydantic_ai(url: str, sessions: int = 1) -> Command:
    python = install.python_package("pydantic-ai-slim", PYDANTIC_AI, extras="[openai]")
    versions["pydantic-ai"] = PYDANTIC_AI
    return Command(
        [python, PROGRAMS / "pydantic_ai_sessions.py", url, PROMPT, str(sessions)],
        env={"PYDANTIC_AI_NO_VERSION_CHECK": "1"},
    )
