"""A random simulation of agents and two gatekeepers on a lossy network.

`EffectOracle` checks the agents' side effects, independently of the zone's state.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from hashlib import sha256
from random import Random

from ledger.core.fold import fold_record
from ledger.core.fold_result import AcceptedBatch
from ledger.core.format import events as e
from ledger.core.format.fields import SECOND
from ledger.core.format.records import encode_event
from ledger.core.policy import Rule
from ledger.gatekeeper.pending_events import InFlightEvents, PendingEventBuilder
from tests.core.simulator import INPUT, ZONE, Simulator, get_key, get_reason, make_empty_zone

AGENTS = [f"{ZONE}.A{task_number}" for task_number in range(10, 22)]
RESOURCES = [f"counter/{task_number}" for task_number in range(8)]


class EffectOracle:
    """Counters that agents increment by read-modify-write, with assertions on each effect."""

    def __init__(self):
        self.counters, self.tasks, self.grants, self.approved = Counter(), set(), set(), set()

    def apply_effect(self, decision, task, resource, read_value, *, risky):
        assert decision not in self.grants, "a grant was used twice"
        assert task not in self.tasks, "a task was done twice"
        assert self.counters[resource] == read_value, "an update was lost"
        assert decision in self.approved or not risky, "a risky action ran without approval"
        self.grants.add(decision)
        self.tasks.add(task)
        self.counters[resource] = read_value + 1


class Gatekeeper:
    """Folds the log independently, with a lag. A restart loses its record of in-flight events."""

    def __init__(self, simulation, name):
        self.simulation, self.name, self.zone, self.offset = simulation, name, make_empty_zone(), 0
        self.builder = PendingEventBuilder(get_key(name), make_empty_zone)
        self.restart()

    def restart(self):
        self.sent, self.writer = InFlightEvents(), self.simulation.sim.make_writer(self.name)

    def run_step(self):
        sim, random = self.simulation.sim, self.simulation.random
        for record in sim.log[self.offset : self.offset + random.randint(1, 60)]:
            fold_record(self.zone, record)
            self.offset += 1
        pending = self.builder.build_pending_events(self.zone, self.sent, sim.now)
        if random.random() < 0.1:
            pending += self.builder.build_checkpoint_events(self.zone, self.sent)
        if random.random() < 0.03:
            self.simulation.counts["gatekeeper crash"] += 1
            self.restart()
        elif pending:
            self.simulation.deliver_batch(self.writer.sign_batch(pending, sim.now))


class RandomSimulation:
    def __init__(self, seed):
        self.random, self.oracle, self.counts = Random(seed), EffectOracle(), Counter()
        self.sim = Simulator(approval_seconds=200.0, grant_seconds=100.0, rules=[Rule(action="pay", risk=0.9)])
        self.sim.send_events("root", *(self.sim.make_grant(agent, "agent") for agent in AGENTS))
        self.network, self.verdicts, self.pending_approvals = [], {}, []
        self.running = defaultdict(set)  # decision → the hosts that may still execute it
        self.jobs = {}

    def run(self, steps):
        random, gatekeepers = self.random, [Gatekeeper(self, name) for name in ("gatekeeper", "standby")]
        for _ in range(steps):
            sample = random.random()
            if sample < 0.30 and self.network:
                self.transmit_batch(self.network.pop(random.randrange(len(self.network))))
            elif sample < 0.38:
                random.choice(gatekeepers).run_step()
            elif sample < 0.383:
                self.sim.now += random.choice([1, 30, 70, 250]) * SECOND
            elif sample < 0.41:
                self.run_reviewer()
            else:
                self.step_host(random.randrange(len(AGENTS) * 2))

    def transmit_batch(self, batch):
        sample = self.random.random()
        if sample < 0.1:
            self.network.append(batch)
        if sample < 0.92:
            self.deliver_batch(batch)
        else:
            self.counts["lost"] += 1

    def deliver_batch(self, batch):
        step = self.sim.append_record(batch)
        if not isinstance(step, AcceptedBatch):
            self.counts[step.reason] += 1
            return
        assert not step.problems
        self.counts["repeated verdict"] += len(step.repeats)
        self.counts.update(each.event.failed_check.reason for each in step.verdicts if each.event.failed_check)
        self.verdicts |= {event.request_hash: event for event in batch.events if isinstance(event, e.Verdict)}

    def step_host(self, host):
        """Run one step of the job on `host`, or crash it. Each agent has two hosts."""
        if host not in self.jobs:
            self.jobs[host] = self.run_job(host)
        elif self.random.random() < 0.01:
            self.counts["crash"] += 1
            self.jobs[host].close()
        if next(self.jobs[host], "ended") == "ended":
            del self.jobs[host]

    def await_verdict(self, writer, kind, **fields):
        batch = writer.sign_batch([encode_event(self.sim.make_event(kind, **fields))], self.sim.now)
        self.network.append(batch)
        while batch.leaves[0] not in self.verdicts:
            yield
            if self.random.random() < 0.1:
                self.network.append(batch)  # a retry sends the same bytes
        return self.verdicts[batch.leaves[0]]

    def run_job(self, host):
        agent, random, oracle = AGENTS[host // 2], self.random, self.oracle
        task_number = len(oracle.tasks) + random.randrange(12)  # a moving window, so that agents keep colliding
        task, risky, writer = f"task/{task_number}", task_number % 4 == 0, self.sim.make_writer(agent)
        resource = random.choice(RESOURCES)
        ledger_version, read_value = self.sim.get_version(resource), oracle.counters[resource]
        yield
        retry_key = sha256(f"{task} {resource} {read_value}".encode()).digest()
        verdict = yield from self.await_verdict(
            writer, e.Proposal, action="pay" if risky else "add", input_hash=INPUT, task=task,
            reads={resource: str(read_value)}, writes=[resource], retry_key=retry_key,
        )  # fmt: skip
        if get_reason(verdict) == "stale_read":
            yield from self.await_verdict(
                writer, e.Change, resource=resource, version=str(read_value), replaces=ledger_version
            )
        if not verdict.allowed:
            return
        decision = verdict.decision
        if verdict.state == "approval_required":
            self.pending_approvals.append(decision)
        if random.random() < 0.3:  # the agent's other host receives the same decision
            with suppress(KeyError):
                self.jobs.pop(host ^ 1).close()
            self.jobs[host ^ 1] = self.execute_decision(
                host ^ 1, self.sim.make_writer(agent), decision, task, resource, read_value, risky
            )
        yield from self.execute_decision(host, writer, decision, task, resource, read_value, risky)

    def execute_decision(self, host, writer, decision, task, resource, read_value, risky):
        try:
            self.running[decision].add(host)
            for _ in range(3):
                request_time = self.sim.now
                verdict = yield from self.await_verdict(writer, e.Execution, decision=decision, input_hash=INPUT)
                if get_reason(verdict) != "awaiting_approval":
                    break
            if not verdict.allowed:
                yield from self.await_verdict(writer, e.Cancellation, decision=decision)
                return
            yield
            # The ledger cannot stop a process that acts after its lease, so the agent checks the lease itself.
            done = self.sim.now < request_time + verdict.lease and self.random.random() < 0.9
            if done:
                self.oracle.apply_effect(decision, task, resource, read_value, risky=risky)
                self.counts["approved effect" if risky else "effect"] += 1
        finally:
            self.running[decision].discard(host)
        yield
        result = "failed" if self.random.random() < 0.15 else "completed" if done else "not_done"
        fields = {"execution": verdict.request, "output_hash": INPUT, "versions": {resource: str(read_value + 1)}}
        yield from self.await_verdict(writer, e.Outcome, decision=decision, result=result, **fields)

    def run_reviewer(self):
        """Answer the pending approvals, and settle unknown outcomes according to the oracle."""
        sim = self.sim
        requests = []
        while self.pending_approvals:
            decision, answer = self.pending_approvals.pop(), "approve" if self.random.random() < 0.8 else "reject"
            if answer == "approve":
                self.oracle.approved.add(decision)
            binding = sim.zone.decisions.get(decision).binding
            requests.append(sim.make_event(e.Approval, decision=decision, binding=binding, answer=answer))
        for decision in sim.zone.unfinished:
            if sim.zone.decisions.get(decision).unsettled and not self.running[decision]:
                happened = decision in self.oracle.grants
                self.counts[f"settled as {'done' if happened else 'not done'}"] += 1
                requests.append(sim.make_event(e.Settlement, decision=decision, happened=happened))
        if requests:
            self.network.append(
                sim.make_writer("reviewer").sign_batch([encode_event(each) for each in requests], sim.now)
            )
