import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ledger import Condition, InvalidInput, Policy, Profile, Rule
from ledger.policy_file import POLICY_TEMPLATE, PolicyFile, YamlDocument, format_policy, read_policy, serialize_policy
from ledger.policy_file.names import find_unmatchable_names
from tests.support.harness import ZONE, run_cli

SAMPLE = """\
strength: 0.8
lease_time: 1.5m
keep_payloads: 36h
rules:
  - action: remboursé
    when: amount > 1e3
    approvals: 2
  - action: no
    when: [region == eu, dry_run != true, code == "17"]
"""
EXPECTED_POLICY = Policy(
    strength=0.8,
    lease_seconds=90,
    payload_days=1.5,
    rules=[
        Rule(action="remboursé", when=[Condition(attribute="amount", operator=">", value=1000.0)], approvals=2),
        Rule(
            action="no",
            when=[
                Condition(attribute="region", operator="==", value="eu"),
                Condition(attribute="dry_run", operator="!=", value=True),
                Condition(attribute="code", operator="==", value="17"),
            ],
        ),
    ],
)
ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def parse_policy(text):
    return YamlDocument(text if isinstance(text, bytes) else text.encode(), "p.yaml").validate_as(PolicyFile).policy


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE,
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n") + "\r\n\r\n",
        f"---\n{SAMPLE}...\n",
        json.dumps(serialize_policy(EXPECTED_POLICY), indent="\t"),
    ],
    ids=["plain", "bom", "utf-16", "crlf", "markers", "json-with-tabs"],
)
def test_encoding_line_endings_and_json_form_give_same_policy(content):
    assert parse_policy(content) == EXPECTED_POLICY


@pytest.mark.parametrize(
    ("text", "line", "hint"),
    [
        ("observe: true\nstrenght: 0.5", 2, "did you mean 'strength'"),
        ("grant_seconds: 5", 1, "did you mean 'grant_time'"),
        ("rules:\n  - action: a\n    aprovals: 1", 3, "did you mean 'approvals'"),
        ("profiles:\n  a:\n    zzz: 1", 3, "known: actions, autonomy"),
        ("strength: 0.1\n\nstrength: 0.9", 3, "already set on line 1"),
        ("observe: no", 1, "must be true or false"),
        ("strength: 0,5", 1, "must be a number"),
        ("strength: 7", 1, "less than or equal to 1"),
        ("strength: .nan", 1, "must be a number"),
        ("max_attempts: 010", 1, "whole number"),
        ("max_attempts: 1e3", 1, "whole number"),
        ("lease_time: 1:30", 1, "like 90s"),
        ("lease_time: 60", 1, "like 90s"),
        ("lease_time: 0s", 1, "above 0"),
        ("lease_time: 999d", 1, "at most 366d"),
        ("profiles:\n  a:\n    actions:", 3, "has no value"),
        ("rules:\n  - risk: 1", 2, "needs the key 'action'"),
        ("rules:\n  - action: 404", 2, "put quotes"),
        ("rules:\n  - action: *", 2, "needs quotes"),
        ("rules:\n\t- action: a", 2, "tab"),
        ("rules:\n  - action: a\n    when: amount = 5", 3, "like `amount > 500`"),
        ("rules:\n  - action: a\n    when: amount > 1,000", 3, "not a plain number"),
        ("rules:\n  - action: a\n    when: amount > big", 3, "compares numbers"),
        ("rules:\n  - action: a\n    when: country == no", 3, "is ambiguous"),
        ("rules:\n  - action: a\n    when:\n      - a > 1\n      - b > 1 or c > 1", 5, "one comparison"),
        ("rules:\n  - action: refund\u00a0\n    approvals: 1", 2, "NO-BREAK SPACE"),
        ('{"rules": [\n{"action": "re\u200bfund"}]}', 2, "ZERO WIDTH SPACE (U+200B)"),
        ('{"rules": [\n{"action": "refund "}]}', 2, "ends with whitespace"),
        ('{"rules": [\n{"action": "refund\\u00a0"}]}', 2, "NO-BREAK SPACE"),
        ("rules:\n  - risk: 1\n    action: |\n      refund\n", 3, "U+000A"),
        ("rules:\n  - action: re\u200dfund", 2, "ZERO WIDTH JOINER"),
        ("rules:\n  - action: refund\ufe0f", 2, "VARIATION SELECTOR"),
        ("rules:\n  - action: refund\u3164", 2, "HANGUL FILLER"),
        ("rules:\n  - action: \u201crefund\u201d", 2, "typographic quotes"),
        ("rules:\n  - action: rembourse\u0301", 2, "NFC"),
        ("rules:\n  - action: a\n    when: env == 'production '", 3, "ends with whitespace"),
        ("rules:\n  - action: a\n    when:\n      - a > 1\n      - '\" b\" > 1'", 5, "starts with whitespace"),
        ("profiles:\n  a: {}\n  'support ': {}", 3, "ends with whitespace"),
        ("profiles:\n  a:\n    actions:\n      - b\n      - ' c'", 5, "starts with whitespace"),
        ("tools:\n  - name: 'refund '", 2, "ends with whitespace"),
        ("tools:\n  - name: a\n    when:\n      order. id: b", 4, "starts with whitespace"),
        ("tools:\n  - name: a\n    when:\n      query: 'DROP * '", 4, "ends with whitespace"),
        ("tools:\n  - name: a\n    task: 'refund/{order} '", 3, "ends with whitespace"),
        ('tools:\n  - name: a\n    writes: [a, "order/{id\\u2060}"]', 3, "WORD JOINER"),
        ("rules:\n  - action: a\n    when: dry_run == true\n    repeatable: true", 2, "`repeatable: false`"),
        ("strength: !!python/name:os.getcwd", 1, "tags are not read"),
        ("observe: true\n---\nobserve: false", 2, "second document"),
        ("# nothing", 1, "no settings"),
        ("- a", 1, "must be a section"),
        ("rules: &a [*a]", 1, "aliases expanded"),
        (ALIAS_BOMB, 5, "aliases expanded"),
        ("rules: " + "[" * 5000, 1, "nested more than"),
        (b"observe: true\n# caf\xe9 ", 2, "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_message_gives_line_and_hint(text, line, hint):
    with pytest.raises(InvalidInput, match=rf"^p\.yaml, line {line}: .*{re.escape(hint)}"):
        parse_policy(text)


def test_intentional_invisible_characters_are_accepted():
    persian_word = "\u0645\u06cc\u200c\u0634\u0648\u062f"
    assert parse_policy(f"rules:\n  - action: {persian_word}  # one\u00a0word").rules[0].action == persian_word
    policy = parse_policy('tools:\n  - name: a\n    when: {path: "*\\u202e*", script: "*\\nrm *"}')
    assert policy.tools[0].when == {"path": "*\u202e*", "script": "*\nrm *"}


def test_unmatchable_name_is_rejected_in_new_policy_and_replays_in_stored_policy(any_store_ledger, monkeypatch):
    policy = Policy(rules=[Rule(action="refund ", approvals=1)])
    for change, zone in ((any_store_ledger.admin.set_zone, ZONE), (any_store_ledger.admin.add_zone, "G1.U1.P1.Z2")):
        with pytest.raises(InvalidInput, match=r"rules\.0\.action: 'refund ' ends with whitespace"):
            change(zone, policy=policy)

    with monkeypatch.context() as patch:
        patch.setattr("ledger.policy_file.lint.check_policy", lambda _: None)
        any_store_ledger.admin.set_zone(ZONE, policy=policy)
    assert any_store_ledger.first_agent.propose("refund ", rationale="Due").state == "approval_required"
    assert any_store_ledger.client.verify().ok


def test_omitted_attribute_cannot_make_failed_task_repeatable(embedded):
    dry, real = ([Condition(attribute="dry_run", operator=each, value=True)] for each in ("==", "!="))
    unsafe_policy = Policy(rules=[Rule(action="pay", when=dry, repeatable=True)])
    for change, zone in ((embedded.admin.set_zone, ZONE), (embedded.admin.add_zone, "G1.U1.P1.Z2")):
        with pytest.raises(InvalidInput, match="omits the attribute"):
            change(zone, policy=unsafe_policy)

    embedded.set_policy(rules=[Rule(action="pay", repeatable=True), Rule(action="pay", when=real, repeatable=False)])
    for task, attributes in (("dry", {"dry_run": True}), ("real", {})):
        with (
            pytest.raises(TimeoutError),
            embedded.first_agent.propose("pay", rationale="Due", task=task, attributes=attributes).execute(),
        ):
            raise TimeoutError
    assert [each.proposal.task for each in embedded.client.unsettled()] == ["real"]


def test_oversized_or_missing_file_is_rejected(tmp_path):
    (tmp_path / "huge").write_text("#" * 300_000)
    for name, cause in [("huge", "limit of 256 KiB"), ("absent", "No such file")]:
        with pytest.raises(InvalidInput, match=cause):
            read_policy(tmp_path / name)


def test_yaml_alias_is_expanded():
    policy = parse_policy("profiles:\n  a: {actions: &reads ['read_*']}\n  b: {actions: *reads}")
    assert policy.profiles["b"].actions == ["read_*"]


def test_tool_rules_round_trip():
    policy = parse_policy("tools:\n  - name: cancel_*\n    when: {mode: 'no'}\n    task: cancel/{id}\n")
    assert (policy.tools[0].when, policy.tools[0].task) == ({"mode": "no"}, "cancel/{id}")
    assert parse_policy(format_policy(policy)) == policy
    with pytest.raises(InvalidInput, match=r"line 3: .*did you mean 'writes'"):
        parse_policy("tools:\n  - name: a\n    write: [b]")


def test_template_equals_defaults_and_its_examples_are_valid():
    assert parse_policy(POLICY_TEMPLATE) == Policy()
    uncommented = parse_policy(re.sub(r"(?m)^#(?=\w|  (?! ledger))", "", POLICY_TEMPLATE))
    assert (len(uncommented.rules), uncommented.stages.execution.min_confidence) == (3, 0.8)


texts = st.text(min_size=1, max_size=12) | st.sampled_from(["no", "1e3", "null", "*", "010", "1_000", "a: b", "TRUE"])
operands = st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | texts
conditions = st.builds(Condition, attribute=texts, operator=st.just("=="), value=operands)


@given(
    st.builds(
        Policy,
        strength=st.floats(0, 1),
        lease_seconds=st.floats(1e-6, 1e7),
        payload_days=st.none() | st.floats(1e-6, 1e4),
        profiles=st.dictionaries(texts, st.builds(Profile, actions=st.lists(texts, max_size=2)), max_size=2),
        rules=st.lists(st.builds(Rule, action=texts, when=st.lists(conditions, max_size=2)), max_size=2),
    )
)
@settings(deadline=None, max_examples=60, database=None)
def test_serialized_policy_round_trips(policy):
    text = format_policy(policy)
    assert text.isascii()
    if any(find_unmatchable_names(policy)):
        with pytest.raises(InvalidInput, match="line "):
            parse_policy(text)
    else:
        assert parse_policy(text) == policy


def test_check_command_needs_no_ledger_and_exits_2_on_error(tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text(run_cli(tmp_path / "none", "policy", "starter").stdout)
    assert json.loads(run_cli(tmp_path / "none", "policy", "check", file, "--json").stdout)["grant_time"] == "5m"
    file.write_text("observe: yes")
    result = run_cli(tmp_path / "none", "policy", "check", file)
    assert result.exit_code == 2
    assert "line 1" in result.stderr
