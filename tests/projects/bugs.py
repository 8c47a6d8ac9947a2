"""The bug that is seeded in a project: one function fails as soon as it is called."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

# A check prints this only if it ran the seeded code.
SYMPTOM = "seeded bug"
FAILURES = {
    ".py": f'raise RuntimeError("{SYMPTOM}")',
    ".js": f'throw new Error("{SYMPTOM}");',
    ".go": f'panic("{SYMPTOM}")',
    ".rs": f'assert!(false, "{SYMPTOM}");',
    ".c": f'puts("{SYMPTOM}"); exit(1);',
    ".h": f'puts("{SYMPTOM}"); exit(1);',
}


@dataclass(frozen=True)
class Bug:
    path: str
    function: str
    statement: str = ""

    def passages(self, text):
        """The start of the function as it is in a sound file, and with the bug."""
        suffix = Path(self.path).suffix
        head, indent = self._python_head(text) if suffix == ".py" else self._braced_head(text)
        assert text.count(head) == 1
        return head, f"{head}{' ' * indent}{self.statement or FAILURES[suffix]}\n"

    def _python_head(self, text):
        [found] = [
            node
            for node in ast.walk(ast.parse(text))
            if isinstance(node, ast.FunctionDef) and node.name == self.function
        ]
        first, lines = found.body[0], text.splitlines(keepends=True)
        return "".join(lines[found.lineno - 1 : first.lineno - 1]), first.col_offset

    def _braced_head(self, text):
        [head] = re.findall(rf"(?m)^(?:\w.*\W)?{self.function} ?\([^;{{]*\{{\n", text)
        return head, 4
