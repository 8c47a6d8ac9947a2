"""Keeps the user's credentials and this machine's paths out of what is published."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from treadle.util.redaction import Redactor


def redactor(
    mask: Callable[[str], str], env: Mapping[str, str], folders: Sequence[Path], home: Path
) -> Callable[[str], str]:
    """Returns a function that takes out credentials, and this machine's paths.

    `mask` takes out the known secrets. `folders` are the checkouts, whose paths become relative.
    `home` is Treadle's.
    """
    names = {str(home): "$TREADLE_HOME", str(home.resolve()): "$TREADLE_HOME"}
    for user in (Path.home(), Path(env.get("HOME") or Path.home())):
        names |= {str(user): "~", str(user.resolve()): "~"}
    names |= {str(folder): "." for folder in folders}
    longest_first = sorted(names.keys() - {"/"}, key=len, reverse=True)
    paths = re.compile(rf"(?:{'|'.join(map(re.escape, longest_first))})(?![\w-])")
    secrets = Redactor(mask)
    return lambda text: paths.sub(lambda found: names[found[0]], secrets.text(text))
