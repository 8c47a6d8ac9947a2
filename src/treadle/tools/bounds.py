"""Cuts a tool's output down to what the model is sent."""

MAX_LINES = 2000
MAX_BYTES = 50_000


def head(text: str, max_bytes: int = MAX_BYTES, max_lines: int = MAX_LINES) -> str:
    """The longest beginning of `text` that fits, cut between lines where it can be."""
    kept = text[:max_bytes].encode(errors="replace")[:max_bytes].decode(errors="ignore")
    lines = kept.split("\n")
    if len(lines) > max_lines:
        return "\n".join(lines[:max_lines]) + "\n"
    if len(kept) < len(text) and len(lines) > 1:
        return kept[: kept.rindex("\n") + 1]
    return kept


def tail(text: str, max_bytes: int = MAX_BYTES, max_lines: int = MAX_LINES) -> str:
    """The longest end of `text` that fits, cut between lines where it can be."""
    kept = text[-max_bytes:].encode(errors="replace")[-max_bytes:].decode(errors="ignore")
    lines = kept.removesuffix("\n").split("\n")
    if len(kept) < len(text) and len(lines) > 1:
        lines.pop(0)
    return "\n".join(lines[-max_lines:]) + ("\n" if kept.endswith("\n") else "")
