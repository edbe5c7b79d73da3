"""The plan of a run: a method's preset for one task and count, with the user's keys in their places."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias

from pydantic import TypeAdapter

from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.methods.facts import NoisedCount, TaskFacts
from pdmbrl.methods.method import Method
from pdmbrl.stages.stage import Stage, stage_from_json

Overrides: TypeAlias = Mapping[str, Any]
"""Values by their keys, such as `model.rounds`."""

FIXED, BY_KEY = "The preset's value for every task.", "Set by its key."
# A value is named by its stage and field, unless a key sets it. Then it has the name of that key.
_KEYS = {
    "dynamics.network": "model",
    "exact_dynamics.ensemble": "model",
    "behaviour.network": "prior",
    "return_quantile.keep": "prior.keep",
    "start.network": "start",
    "ending.network": "ending",
    "dynamics.pretraining": "public",
    "public.simulator_steps": "public.steps",
}
_POLICY = TypeAdapter(PolicyRecipe)


@dataclass(frozen=True)
class Plan:
    """Everything that a run will do. It is made once, stored in the run, and followed on resume."""

    stages: tuple[Stage, ...]
    """What reads the records, in order. A run that reuses a world model has none."""
    policy: PolicyRecipe | None
    """The values with which a policy is learned in the model."""
    reasons: Mapping[str, str]
    """By the name of a value. One that has none is the same for every task."""

    def values(self) -> dict[str, Any]:
        """Every value by its name, which for most is the key that sets it."""
        values: dict[str, Any] = {"stages": tuple(stage.name for stage in self.stages)} if self.stages else {}
        for stage in self.stages:
            values |= _named(stage.name, asdict(stage))
        return values | dict(_named("policy", asdict(self.policy)) if self.policy else ())

    def explained(self) -> dict[str, dict[str, Any]]:
        """As `config.json` has it: by name, each `value` with its `reason`."""
        return {
            name: {"value": value, "reason": self.reasons.get(name, FIXED)}
            for name, value in self.values().items()
        }

    def to_json(self) -> dict[str, Any]:
        stages = [stage.to_json() for stage in self.stages]
        return {
            "stages": stages,
            "policy": self.policy and asdict(self.policy),
            "reasons": dict(self.reasons),
        }

    @classmethod
    def from_json(cls, stated: Mapping[str, Any]) -> "Plan":
        """Raises ValueError for a stage or a value that this version does not know."""
        policy = None if stated["policy"] is None else _POLICY.validate_python(stated["policy"])
        if policy and (unknown := stated["policy"].keys() - vars(policy).keys()):
            raise ValueError(f"policy.{min(unknown)} is not known")
        return cls(tuple(map(stage_from_json, stated["stages"])), policy, stated["reasons"])

    def because(self, reason: str, earlier: "Plan") -> "Plan":
        """With that `reason` for each value in which it differs from the `earlier` plan."""
        values, before = self.values(), earlier.values()
        reasons = {name: text for name, text in self.reasons.items() if name in values}
        changed = {name: reason for name, value in values.items() if before.get(name) != value}
        return Plan(self.stages, self.policy, reasons | changed)


def plan(method: Method, task: TaskFacts, count: NoisedCount | None, keys: Overrides) -> Plan:
    """Each key replaces the value of its name, and no other. Without a `count`, only a policy is planned."""
    stages = tuple(filter(None, method.stages(task, count))) if count else ()
    preset = Plan(stages, method.policy(task) if method.policy else None, method.reasons)
    stated = preset.to_json()
    stated["stages"] = [_with_keys(each["stage"], each, keys) for each in stated["stages"]]
    stated["policy"] = stated["policy"] and _with_keys("policy", stated["policy"], keys)
    return Plan.from_json(stated).because(BY_KEY, preset)


def _name(group: str, field: str) -> str:
    return _KEYS.get(f"{group}.{field}", f"{group}.{field}")


def _named(group: str, fields: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for field, value in fields.items():
        name = _name(group, field)
        yield from _named(name, value) if isinstance(value, Mapping) else [(name, value)]


def _with_keys(group: str, fields: Mapping[str, Any], keys: Overrides) -> dict[str, Any]:
    found = {}
    for field, value in fields.items():
        name = _name(group, field)
        value = _with_keys(name, value, keys) if isinstance(value, Mapping) else keys.get(name, value)
        found[field] = None if value == math.inf else value  # A limit of inf is no limit.
    return found
