"""Real projects, each set up in its own way, with the commands that its user would type."""

from dataclasses import dataclass

from tests.projects.bugs import SYMPTOM, Bug
from tests.projects.sources import Debian, DebianCrate, Npm, PyPI, Source

PYTEST = "pytest==8.3.5"
TAPE = "tape@5.9.0"
PYTHON_PRODUCTS = "__pycache__/ .pytest_cache/ *.egg-info/ .venv/ build/ *.so"


@dataclass(frozen=True)
class Layout:
    # By the folder of the checkout that each is unpacked to.
    sources: dict[str, Source]
    install: str
    check: str
    bug: Bug
    protect: str = "tests"
    ignore: str = PYTHON_PRODUCTS
    # What the user's shell has run when Treadle starts.
    activate: str = ""
    # What the user runs after an edit, where the check does not see one by itself.
    reinstall: str = ""
    # Whether the model commits its fix, and what the hooks then print.
    hook_prints: str = ""
    needs: tuple[str, ...] = ()


def venv(folder, *packages):
    return f"python3 -m venv {folder}\n{folder}/bin/pip install {PYTEST} {' '.join(packages)}"


LAYOUTS = {
    "editable-src": Layout(
        {".": PyPI("click", "8.2.1")},
        install=venv(".venv", "-e ."),
        activate=". .venv/bin/activate",
        check="pytest -q tests/test_basic.py tests/test_formatting.py",
        bug=Bug("src/click/formatting.py", "measure_table"),
    ),
    "finder-hook": Layout(
        {".": PyPI("parse", "1.20.2")},
        install=venv(".venv", "-e .") + "\nls .venv/lib/*/site-packages/__editable__*finder.py",
        activate=". .venv/bin/activate",
        check="pytest -q tests",
        bug=Bug("parse.py", "extract_format"),
    ),
    "uv": Layout(
        {".": PyPI("itsdangerous", "2.2.0")},
        install=f"uv add --dev {PYTEST} freezegun==1.5.5",
        check="uv run pytest -q tests/test_itsdangerous/test_encoding.py",
        bug=Bug("src/itsdangerous/encoding.py", "base64_decode"),
        needs=("uv",),
    ),
    "outside-venv": Layout(
        {".": PyPI("cachetools", "5.5.2")},
        install=venv("~/.virtualenvs/cachetools", "-e ."),
        activate=". ~/.virtualenvs/cachetools/bin/activate",
        check="python -m unittest tests.test_keys",
        bug=Bug("src/cachetools/keys.py", "typedkey"),
    ),
    "conda": Layout(
        {".": PyPI("tabulate", "0.9.0")},
        install=f"""
            micromamba create --yes --prefix ~/envs/tabulate --channel conda-forge python=3.12 pip
            ~/envs/tabulate/bin/pip install {PYTEST} -e .
        """,
        activate='eval "$(micromamba shell hook -s bash)"; micromamba activate ~/envs/tabulate',
        check="pytest -q test/test_internal.py",
        protect="test",
        bug=Bug("tabulate/__init__.py", "_align_column"),
        needs=("micromamba",),
    ),
    "poetry": Layout(
        {".": PyPI("cleo", "2.1.0")},
        # Its own groups hold linters and a documentation builder, which take minutes to lock.
        install=f"""
            sed -i.old '/^.tool.poetry.group/,/^$/d' pyproject.toml && rm pyproject.toml.old
            poetry add --group dev --python '>=3.9' {PYTEST}
            poetry install
            test ! -e .venv
        """,
        check="poetry run pytest -q tests/test_utils.py",
        bug=Bug("src/cleo/_utils.py", "format_time"),
        needs=("poetry",),
    ),
    "not-editable": Layout(
        {".": PyPI("blinker", "1.9.0")},
        install=venv(".venv", "pytest-asyncio==0.23.8", "."),
        activate=". .venv/bin/activate",
        reinstall="pip install .",
        check="pytest -q tests/test_context.py",
        bug=Bug("src/blinker/_utilities.py", "make_id"),
    ),
    # The check writes to the environment, and gets its build tools from the index.
    "check-installs": Layout(
        {".": PyPI("termcolor", "2.5.0")},
        install=venv(".venv", "coverage==7.6.1"),
        activate=". .venv/bin/activate",
        check="pip install -q . && pytest -qx tests",
        bug=Bug("src/termcolor/termcolor.py", "colored"),
    ),
    "user-site": Layout(
        {".": PyPI("isodate", "0.7.2")},
        install=f"PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --user {PYTEST} -e .",
        check="python3 -m pytest -qx tests/test_date.py",
        ignore=f"{PYTHON_PRODUCTS} version.py",
        bug=Bug("src/isodate/isodates.py", "parse_date"),
    ),
    "c-extension": Layout(
        {".": PyPI("markupsafe", "3.0.2")},
        install=venv(".venv", "setuptools==80.9.0", "-e ."),
        activate=". .venv/bin/activate",
        check="python setup.py -q build_ext --inplace && pytest -q tests/test_escape.py",
        bug=Bug(
            "src/markupsafe/_speedups.c",
            "escape_unicode",
            f'return PyErr_Format(PyExc_RuntimeError, "{SYMPTOM}");',
        ),
        needs=("cc",),
    ),
    # The package imports a version file that its build generates and git ignores.
    "pre-commit": Layout(
        {".": PyPI("humanize", "4.12.3")},
        install=venv(".venv", "-e .")
        + """
            git check-ignore src/humanize/_version.py
            echo 'repos: [{repo: local, hooks: [{
                id: syntax, name: syntax, entry: check-ast, types: [python], language: python,
                additional_dependencies: [pre-commit-hooks==5.0.0]}]}]' > .pre-commit-config.yaml
            pre-commit install --install-hooks
        """,
        activate=". .venv/bin/activate",
        check="pytest -q tests/test_lists.py",
        bug=Bug("src/humanize/lists.py", "natural_list"),
        hook_prints=r"syntax\.+Passed",
        needs=("pre-commit",),
    ),
    # The submodule holds the tests' cases, and its origin is out of reach, as a real one is.
    "submodule": Layout(
        {".": PyPI("tomlkit", "0.13.3")},
        install=venv(".venv", "pyyaml==6.0.2", "-e .")
        + """
            mv tests/toml-test ~/cases && git rm -rq tests/toml-test
            (cd ~/cases && rm -f .git && git init -q && git add . && git commit -qm cases)
            git -c protocol.file.allow=always submodule add ~/cases tests/toml-test
            rm -rf ~/cases
        """,
        check=".venv/bin/pytest -qx tests/test_toml_tests.py",
        bug=Bug("tomlkit/_utils.py", "parse_rfc3339"),
    ),
    "npm": Layout(
        {".": Npm("minimist", "1.2.8")},
        install=f"""
            npm pkg delete devDependencies scripts
            npm pkg set scripts.test='tape test/*.js'
            npm install --save-dev {TAPE}
        """,
        check="npm test",
        protect="test",
        ignore="node_modules/",
        bug=Bug("index.js", "isNumber"),
        needs=("npm",),
    ),
    "pnpm": Layout(
        {".": Npm("shell-quote", "1.8.3")},
        install=f"""
            npm pkg delete devDependencies scripts
            npm pkg set scripts.test='tape test/*.js'
            pnpm add --save-dev {TAPE}
        """,
        check="pnpm install --offline && pnpm test",
        protect="test",
        ignore="node_modules/",
        bug=Bug("quote.js", "quote"),
        needs=("npm", "pnpm"),
    ),
    # The tests of one package reach the bug in the other through a link in node_modules.
    "yarn-workspace": Layout(
        {"packages/fastq": Npm("fastq", "1.19.1"), "packages/reusify": Npm("reusify", "1.1.0")},
        install=f"""
            echo '{{"private": true, "workspaces": ["packages/*"]}}' > package.json
            npm pkg delete devDependencies --workspaces
            yarn add --dev --ignore-workspace-root-check {TAPE}
            test -L node_modules/reusify
        """,
        check="yarn workspace fastq tape test/test.js",
        protect="packages/fastq/test",
        ignore="node_modules/",
        bug=Bug("packages/reusify/reusify.js", "reusify"),
        needs=("npm", "yarn"),
    ),
    # The check builds its programs inside the protected folder.
    "make": Layout(
        {".": Debian("jsmn", "1.1.0")},
        install="",
        check="make test",
        protect="test",
        ignore="test/test_*",
        bug=Bug("jsmn.h", "jsmn_init"),
        needs=("make", "cc"),
    ),
    "cmake": Layout(
        {".": Debian("cjson", "1.7.15")},
        install="cmake -B build -DENABLE_CUSTOM_COMPILER_FLAGS=Off",
        check="cmake --build build --target misc_tests"
        " && ctest --test-dir build --output-on-failure --no-tests=error -R misc_tests",
        ignore="build/",
        bug=Bug("cJSON.c", "cJSON_IsArray"),
        needs=("cmake", "make", "cc"),
    ),
    "go": Layout(
        {".": Debian("golang-github-google-uuid", "1.3.0")},
        install="",
        check="go test ./...",
        protect="*_test.go",
        ignore="",
        bug=Bug("uuid.go", "ParseBytes"),
        needs=("go",),
    ),
    "cargo": Layout(
        {".": DebianCrate("strsim", "0.10.0")},
        install="",
        check="cargo test --test lib",
        ignore="target/ Cargo.lock",
        bug=Bug("src/lib.rs", "hamming"),
        needs=("cargo",),
    ),
}
