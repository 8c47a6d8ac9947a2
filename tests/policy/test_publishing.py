import pytest

from treadle.core.grant import PUBLISHES, Action, Rules
from treadle.policy.policy import Policy

PUBLISHING = """npm publish
npm --registry http://a.test publish --access public
npm -w test publish
uv --quiet run twine upload dist/*
npm run build && npm pub
pnpm -r publish
yarn npm publish
yarn workspace a publish
npx lerna@8 publish
npx @changesets/cli publish
corepack pnpm publish
twine upload dist/*
python3 -m twine upload dist/*
uvx twine upload dist/*
uv run --with twine twine upload dist/*
poetry run twine upload dist/*
uv publish
poetry publish --build
hatch publish
.venv/bin/flit publish
cargo +stable publish
bundle exec gem push a.gem
env A=b timeout 60 sh -c 'cargo publish'
./mvnw test deploy"""
HARMLESS = """npm publish --dry-run
npm install publish
npm test -- publish
npm pack
twine check dist/*
uv add twine
uv run pytest -k publish
python -m pytest upload
cargo test publish
echo npm publish"""


def verdict(command, project, home, *allow):
    action = Action("bash", command, command=command, confined=True)
    return Policy("auto", Rules(allow=allow), project, home).judge(action)


@pytest.mark.parametrize("command", PUBLISHING.splitlines())
def test_publishing_asks(command, project, home):
    said = verdict(command, project, home)
    assert (said.decision, said.reason) == ("ask", PUBLISHES)


@pytest.mark.parametrize("command", HARMLESS.splitlines())
def test_what_only_looks_like_it_runs(command, project, home):
    assert verdict(command, project, home).decision == "allow"


def test_only_a_rule_that_spells_it_out_allows_it(project, home):
    assert verdict("npm publish", project, home, "bash(npm *)").decision == "ask"
    assert verdict("npm publish", project, home, "bash(npm publish*)").decision == "allow"
