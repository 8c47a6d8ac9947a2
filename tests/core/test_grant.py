import msgspec
from hypothesis import given
from hypothesis import strategies as st

from treadle.core.grant import Ceiling, Grant, Limits, Rules, RunSettings

MODES = ["read-only", "ask", "auto", "full"]
some = st.lists(st.sampled_from("abc"), unique=True).map(tuple)
names = st.none() | some
amount = st.none() | st.integers(1, 9)
limits = st.builds(Limits, st.integers(1, 9), amount, amount, amount)
grants = st.builds(
    Grant,
    mode=st.sampled_from(MODES),
    tools=names,
    limits=limits,
    rules=st.builds(Rules, some, some, some),
    never_ask=st.booleans(),
    role_limits=st.none() | limits,
    offline=st.booleans(),
    withheld=some,
    lasting_deny=some,
    skills=names,
    mcp_servers=names,
)


def allowed(grant):
    """All that a grant allows, as one set."""
    found = {("mode", mode) for mode in MODES[: MODES.index(grant.mode) + 1]}
    found |= {(field,) for field in ("never_ask", "offline") if not getattr(grant, field)}
    for name in "abc":
        lists = {field: getattr(grant, field) for field in ("tools", "skills", "mcp_servers")}
        found |= {(field, name) for field, each in lists.items() if each is None or name in each}
        denied = grant.rules.deny + grant.lasting_deny
        bans = {"ask": grant.rules.ask, "deny": denied, "withheld": grant.withheld}
        found |= {(field, name) for field, each in bans.items() if name not in each}
    for kind in ("limits", "role_limits"):
        for field in ("steps", "tokens", "cost_usd", "seconds"):
            most = getattr(getattr(grant, kind), field, None) or 10
            found |= {(kind, field, number) for number in range(most)}
    return found


@given(grants, grants)
def test_a_narrowed_grant_allows_just_what_both_do(grant, ceiling):
    narrowed = grant.narrow(ceiling)
    assert allowed(narrowed) == allowed(grant) & allowed(ceiling)
    assert narrowed.rules.allow == grant.rules.allow
    assert narrowed.narrow(Ceiling()) == narrowed


def test_a_plan_brings_no_more_than_the_ceiling():
    planning = Grant("read-only", after_plan="full")
    assert planning.narrow(Ceiling("ask")) == Grant("read-only", after_plan="ask")
    assert planning.narrow(Ceiling("read-only")) == Grant("read-only")


def test_restrictions_that_an_older_log_has_as_options_still_bind():
    options = {
        "offline": True,
        "withheld": ["GH_*"],
        "never_ask": True,
        "role_scope": {"skills": [], "mcp": ["docs"]},
        "role_limits": {"max_steps": 2, "max_cost": 0.5},
        "role": "critic",
    }
    grant = {"rules": {"deny": ["read(~/.ssh)"]}}
    stored = {"cwd": "/", "model": "a/b", "delegated": True, "grant": grant, "options": options}
    settings = msgspec.json.decode(msgspec.json.encode(stored), type=RunSettings)
    assert settings.options == {"role": "critic"}
    assert settings.grant == Grant(
        rules=Rules(deny=("read(~/.ssh)",)),
        never_ask=True,
        role_limits=Limits(2, cost_usd=0.5),
        offline=True,
        withheld=("GH_*",),
        lasting_deny=("read(~/.ssh)",),
        skills=(),
        mcp_servers=("docs",),
    )


def test_a_ceiling_cannot_lift_the_default_cost_limit():
    lifted = Limits(uncapped=True)
    assert not Grant().narrow(Ceiling(limits=lifted)).limits.uncapped
    assert Grant(limits=lifted).narrow(Ceiling()).limits.uncapped


def test_an_older_childs_role_with_no_cost_limit_can_be_stored_again():
    options = {"role_limits": {"max_steps": 2, "max_cost": "none"}}
    stored = {"cwd": "/", "model": "a/b", "delegated": True, "options": options}
    settings = msgspec.json.decode(msgspec.json.encode(stored), type=RunSettings)
    again = msgspec.json.decode(msgspec.json.encode(settings), type=RunSettings)
    assert again.grant.role_limits == Limits(2)
