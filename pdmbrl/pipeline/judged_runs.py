"""The runs whose policies an estimate judges, and the estimator that suits each."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pdmbrl.common.errors import UserError
from pdmbrl.estimates.doubly_robust import DoublyRobust, suits_weighting
from pdmbrl.estimates.judging import Case
from pdmbrl.estimates.replay import Replay
from pdmbrl.models.loading import load_policy, open_world, read_guarantee, read_training_settings
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.world import WorldModel
from pdmbrl.pipeline.own_parts import OwnParts
from pdmbrl.pipeline.resuming import saved_start
from pdmbrl.privacy.budget import Request
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.lifecycle import Start
from pdmbrl.runs.origins import own_origin, started_with
from pdmbrl.tasks.step_functions import CheckedFunction


@dataclass(frozen=True, eq=False)
class JudgedRun:
    folder: RunFolder
    policy: Policy
    world: WorldModel
    formula: str | None
    private: bool
    epsilon: float
    delta: float
    unit: str
    origin: RunFolder | None
    """The user's own run that read the training data, if there is one."""
    start: Start | None
    """How that run began."""

    @classmethod
    def open(cls, run: str | Path, env: str | None, own: OwnParts) -> "JudgedRun":
        folder, policy = RunFolder.open(run).whole(), load_policy(run)
        settings, guarantee = read_training_settings(folder), read_guarantee(folder)
        has_own_network = "dynamics" in settings.own_parts
        world = open_world(folder, env, own.dynamics if has_own_network else None)[1]
        if "reward_fn" in settings.own_parts and own.reward_fn is None and not world.spaces.has_reward:
            raise UserError(
                f"{run} was trained with a reward_fn. From Python, pass it again as reward_fn=..."
            )
        formula = settings.reward_formula or (started_with(folder) if folder.is_own() else {}).get(
            "reward_formula"
        )
        origin = own_origin(folder)
        start = saved_start(origin.path) if origin else None
        return cls(
            folder,
            policy,
            world,
            formula,
            guarantee.private,
            guarantee.epsilon,
            guarantee.delta,
            guarantee.unit,
            origin,
            start,
        )

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.folder.read_bytes(POLICY_FILE)).hexdigest()

    @property
    def trained_with(self) -> dict[str, Any]:
        return self.start.settings if self.start else {}

    @property
    def is_weighed(self) -> bool:
        return suits_weighting(self.world)

    def needs_a_model(self, has_own_reward: bool, has_outcome: bool) -> bool:
        """Whether a world model must be fitted to judge it, as for a clone, which has none."""
        if self.is_weighed:
            return False
        knows_reward = self.world.spaces.has_reward or (has_own_reward and not has_outcome)
        return self.world.dynamics is None or not knows_reward

    def requests(self) -> list[Request]:
        return DoublyRobust(self.policy, None).requests() if self.is_weighed else Replay.requests()

    def case(self, world: WorldModel, reward: CheckedFunction | None, own: OwnParts) -> Case:
        """`world` is its own, or the one that was fitted to judge it."""
        if self.is_weighed:
            return Case(
                self.folder.name,
                self.digest,
                self.policy.observations,
                DoublyRobust.of(self.policy, self.world),
            )
        world.use_functions(None, own.termination_fn)
        world.formula = reward and reward.finite()
        return Case(self.folder.name, self.digest, world.observations, Replay(self.policy, world))
