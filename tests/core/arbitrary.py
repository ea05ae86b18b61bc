"""Generates valid events of any kind from their types. Values come from small pools, so that they collide."""

import types
import typing

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from ledger.core.format import events as e
from ledger.core.format.fields import MAX_TIME
from tests.core.simulator import INPUT, OTHER_ZONE, ZONE

NAMES = ["a", "b", "c", "d", "e", "f", "*", "a\0b", "theirs/x", "{value}", "😀" * 1024]
VALUES_BY_FIELD = {
    "zone": [ZONE, OTHER_ZONE, "G2.U0.P0.Z0"],
    "source": [OTHER_ZONE],
    "scope": ["G*", ZONE],
    "operator": ["==", "!="],
}


class EventGenerator:
    def __init__(self, random, sim):
        self.random, self.sim = random, sim

    def generate_event(self, kind):
        event, random, zone = self.generate_value(kind), self.random, self.sim.zone
        if kind is e.RulesUpgrade:  # an unknown version is the only input that may stop a reader
            return event.model_copy(update={"rules": 1})
        if random.random() < 0.2:
            return event
        # Make most events plausible, or none would pass the first check.
        overrides = {"id": self.sim.next_id()}
        if kind is e.Proposal:
            overrides |= {"dependencies": [], "reworks": None, "reads": {}, "confidence": 1.0, "retry_key": None}
        if isinstance(event, e.DecisionRequest) and zone.unfinished:
            row = zone.decisions[random.choice(list(zone.unfinished)[-3:])]
            overrides |= {"decision": row.id, "binding": row.binding, "execution": row.execution or row.id}
            overrides["input_hash"] = row.proposal.input_hash
        if kind is e.PolicyChange:
            overrides["policy"] = event.policy.model_copy(update={"profiles": {}})
        if kind is e.Territory:
            overrides |= {"homes": self.sim.make_territory(0, []).homes, "moving_from": []}
        return event.model_copy(update={name: value for name, value in overrides.items() if name in kind.model_fields})

    def generate_integer(self):
        return self.random.choice([0, 1, 2, 3, 1000, -1, MAX_TIME, self.sim.zone.size, self.random.randrange(200)])

    def generate_value(self, annotation, constraints=(), field=""):
        random, origin, arguments = self.random, typing.get_origin(annotation), typing.get_args(annotation)
        if origin is typing.Annotated:
            constraints = [
                constraint for each in arguments[1:] if isinstance(each, FieldInfo) for constraint in each.metadata
            ]
            return self.generate_value(arguments[0], constraints, field)
        if origin in (typing.Union, types.UnionType):
            return self.generate_value(random.choice(arguments), constraints, field)
        if origin is typing.Literal:
            return random.choice(arguments)
        if origin is list:
            return [self.generate_value(arguments[0], (), field) for _ in range(random.randrange(3))]
        if origin is dict:
            return {
                self.generate_value(arguments[0]): self.generate_value(arguments[1]) for _ in range(random.randrange(3))
            }
        if annotation is bytes:
            size = next(constraint.max_length for constraint in constraints if hasattr(constraint, "max_length"))
            pool = {16: list(self.sim.zone.decisions)[-20:], 32: [INPUT]}.get(size, [])
            return random.choice([*pool, random.randbytes(size)])
        if annotation is str:
            return random.choice(VALUES_BY_FIELD.get(field) or ([*NAMES, ""] if field == "rationale" else NAMES))
        if annotation is int:
            return self.generate_bounded(self.generate_integer, constraints)
        if annotation is float:
            return self.generate_bounded(
                lambda: random.choice([-0.0, 5e-324, 0.1, 0.5, 1.0, 90.0, 1e6, 1e18]), constraints
            )
        if annotation in (bool, types.NoneType):
            return random.random() < 0.5 if annotation is bool else None
        for _ in range(100):
            fields = {
                name: self.generate_value(each.annotation, each.metadata, name)
                for name, each in annotation.model_fields.items()
            }
            try:
                return annotation(**fields)
            except ValidationError:
                continue
        raise AssertionError(f"cannot make a valid {annotation.__name__}")

    @staticmethod
    def generate_bounded(generate, constraints):
        bounds = {
            name: getattr(constraint, name)
            for constraint in constraints
            for name in ("ge", "gt", "le")
            if hasattr(constraint, name)
        }
        while True:
            value = generate()
            if bounds.get("ge", value) <= value <= bounds.get("le", value) and value > bounds.get("gt", value - 1e30):
                return value
