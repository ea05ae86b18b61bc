"""Applies each mutation to a copy of the rules, and fails unless the tests detect all of them.

python tests/core/mutants.py
"""

import compileall
import multiprocessing
import os
import shutil
import sys
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import cache_from_source
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

PROJECT = Path(__file__).parents[2]
TEST_MODULES = ["gate", "decisions", "evidence", "admission", "breaker", "versions"]
FIRST_TEST_MODULE = {
    "breaker": "breaker",
    "checks": "gate",
    "evidence": "gate",
    "admission": "admission",
    "attestations": "admission",
}
PRELOADED_LIBRARIES = [
    "pydantic.main",
    "pydantic.fields",
    "fastavro",
    "cryptography.hazmat.primitives.asymmetric.ed25519",
]

# Module in ledger/core/rules → (the invariant, source text that occurs once, its replacement).
MUTANTS = {
    "admission": [
        ("a record stays in its zone", "header.zone != zone.name", "False"),
        ("a format is admitted only after its upgrade", "batch.version > (zone.head.rules_version or 1)", "False"),
        ("a later version stops the reader", "event.rules > RULES_VERSION", "False"),
        ("a revoked key signs nothing", "zone.revoked.get(header.key) is not None", "False"),
        ("batches form a chain", "(header.sequence, header.previous) != (writer.sequence, writer.previous)", "False"),
        ("a key stays in its scope", "not can_write_zone(author, zone.name)", "False"),
        ("a role signs only its own kinds", "author.role not in SIGNERS[kind]", "False"),
        ("an enroller grants only agents", 'grant.role != "agent"', "False"),
        ("both roots sign a succession", "not all(is_valid_signature(", "not any(is_valid_signature("),
    ],
    "attestations": [("a signed verdict equals the derived one", "derived.hash != context.event_hash", "False")],
    "governance": [
        (
            "an upgrade takes effect",
            "max(context.zone.head.rules_version, event.rules)",
            "context.zone.head.rules_version or event.rules",
        ),
        ("a version never goes down", "max(context.zone.head.rules_version, event.rules)", "event.rules"),
    ],
    "checks": [
        ("observe mode still checks authority", ' and check.name != "authority"', ""),
        ("a grant is bound to its policy", "decision.policy_hash != zone.active_policy.hash", "False"),
        ("the profile allows the action", "matches_glob(pattern, proposal.action)", "True"),
        ("revocation voids approvals", 'stage == "execution" and', "False and"),
        ("the zone owns the name", "home != zone.name", "False"),
        ("a moving name has no owner", "territory.moving_from and", "False and"),
        ("no duplicate task", "zone.tasks.get(task)", "None"),
        ("no stale read", "current.version != reads[resource]", "False"),
        ("no held resource", "in sorted(writes):", "in []:"),
        ("no read during a write", 'failure.value == "executed"', "False"),
        ("dependencies are valid", 'standing != "stands"', 'standing == "missing"'),
        ("dependencies exist", "dependency_position is None or dependency_position >= position", "False"),
        ("the evidence rate includes this proposal", "if not decision.scored:", "if False:"),
        ("the evidence rate reaches the strength", ">= zone.policy.get_strength(stage)", ">= 0"),
        ("confidence reaches the minimum", "confidence >= minimum", "True"),
        ("risk requires approval", ">= policy.approval_threshold", "> policy.approval_threshold"),
        ("autonomy is limited", "or _UNRESTRICTED).autonomy", "or _UNRESTRICTED).autonomy + 1"),
        ("policy can ask for approval", "any(rule.approvals for rule in rules)", "False"),
        ("a high conflict rate requires approval", "output_count >= MIN_OUTPUTS_FOR_CONFLICT_RATE", "False"),
        ("expected loss requires approval", "> review_cost", "> 1e30"),
    ],
    "decisions": [
        ("an id is used once", "not context.has_new_id()", "False"),
        ("policy raises risk", "*(rule.risk for rule in rules)", "0.0"),
        ("k approvers are needed", "< decision.approvals_needed", "< 1"),
        ("approval checks again", 'run_gate(zone, decision, "approval")', "[GRANTED]"),
        ("execution checks again", 'run_gate(zone, decision, "execution")', "[GRANTED]"),
        ("a grant is bound to its input", "execution.input_hash != decision.proposal.input_hash", "False"),
        (
            "execution consumes the grant",
            'transition_decision(context, decision, ["executed"]',
            "transition_decision(context, decision, []",
        ),
        ("only the owner acts", "context.author.principal != decision.agent", "False"),
        ("nobody approves their own work", "context.author.principal == decision.agent", "False"),
        ("an approval names its proposal", "approval.binding != decision.binding", "False"),
        ("a late request expires", "context.claimed_time >= decision.deadline", "False"),
        ("an agent cannot extend an approval", "elif decision.approvals_needed:", "elif False:"),
        ("rework is limited", "decision.attempt > context.zone.policy.max_attempts", "False"),
    ],
    "locks": [
        ("a write changes the version", "(current and current.version == version)", "False"),
    ],
    "outcomes": [
        ("an outcome is of its own execution", "decision.execution != outcome.execution", "False"),
        (
            "leases expire",
            'abort_decision(context, decision, "expired", EXPIRED)',
            "locks.stop_lease(zone, decision)",
        ),
    ],
    "transitions": [
        ("an unknown outcome keeps its task", "if decision.repeatable:", "if True:"),
        ("an unknown outcome voids reads", "mark_versions_unknown(", "release_resources("),
    ],
    "evidence": [
        ("an outside change hides no write", "current.version != change.replaces", "False"),
        ("a relay covers only existing invalidations", "min(relay.falls, head.invalidation_count)", "relay.falls"),
    ],
    "breaker": [
        ("unprevented conflicts open the breaker", "len(breaker.conflicts) >= limit", "len(breaker.conflicts) > limit"),
        ("one agent cannot open the breaker", "[agent] > max_per_agent", "[agent] > limit"),
        (
            "conflicts outside the window do not count",
            "each.attempt > zone.head.attempt_count - settings.window",
            "True",
        ),
        ("a half-open breaker has a lower threshold", 'settings.agents if breaker.state == "half_open" else ', ""),
        ("a trial needs its full attempt count", "head.attempt_count >= head.trial_end_attempt", "True"),
        ("an open breaker waits for its cool-down", "breaker.cooldown_deadline <= zone.head.now", "True"),
        ("a failed trial isolates from the start", 'if previous.state == "closed" else previous.opened_position', ""),
        ("observe mode disables the breaker", " and not zone.policy.observe", ""),
    ],
}


def run_tests(project_copy, first_module):
    """Return pytest's exit code. A forked child reuses the loaded libraries, and imports the package again."""

    def run_pytest():
        os.chdir(project_copy)
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        sys.path.insert(0, str(project_copy))
        sys.dont_write_bytecode = True
        files = [f"tests/core/test_{name}.py" for name in sorted(TEST_MODULES, key=lambda name: name != first_module)]
        with redirect_stdout(StringIO()):
            sys.exit(int(pytest.main(["-x", "--assert=plain", "--tb=no", "-p", "no:cacheprovider", *files])))

    process = multiprocessing.get_context("fork").Process(target=run_pytest)
    process.start()
    process.join(120)  # a mutant that makes the tests loop counts as broken, not as caught
    process.kill()
    process.join()
    return process.exitcode


def run_mutant(project_copy, module, source, replacement):
    path = project_copy / "ledger" / "core" / "rules" / f"{module}.py"
    original = path.read_bytes()
    if original.count(source.encode()) != 1:
        return "STALE"
    path.write_bytes(original.replace(source.encode(), replacement.encode()))
    Path(cache_from_source(path)).unlink(missing_ok=True)
    exit_code = run_tests(project_copy, FIRST_TEST_MODULE.get(module, "decisions"))
    path.write_bytes(original)
    return {0: "SURVIVED", 1: "caught"}.get(exit_code, "BROKEN")


def main():
    for library in PRELOADED_LIBRARIES:
        import_module(library)
    with TemporaryDirectory() as directory:
        project_copy, ignore_bytecode = Path(directory), shutil.ignore_patterns("__pycache__")
        for source, target in [("ledger", "ledger"), ("schemas", "ledger/schemas"), ("tests/core", "tests/core")]:
            shutil.copytree(PROJECT / source, project_copy / target, ignore=ignore_bytecode)
        (project_copy / "tests" / "__init__.py").touch()
        compileall.compile_dir(project_copy, quiet=2)
        if run_tests(project_copy, "gate"):
            sys.exit("The rule tests fail without any mutation.")
        results = []
        for module, mutants in MUTANTS.items():
            for invariant, source, replacement in mutants:
                results.append(run_mutant(project_copy, module, source, replacement))
                print(f"{results[-1]:9}{invariant}", flush=True)
    print(f"{results.count('caught')} of {len(results)} mutants were caught")
    sys.exit(set(results) != {"caught"})


if __name__ == "__main__":
    main()
