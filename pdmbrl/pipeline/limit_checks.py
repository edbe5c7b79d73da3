"""Limits that a run could not follow, refused before anything is spent."""

from pdmbrl.common.errors import UserError
from pdmbrl.config.limit_keys import in_force
from pdmbrl.config.train import TrainConfig
from pdmbrl.loading.released_world import ReleasedWorld
from pdmbrl.models.improvement import MOST_CHOICES
from pdmbrl.models.spaces import Spaces


def check_limits(config: TrainConfig, spaces: Spaces, world: ReleasedWorld | None) -> None:
    if config.limits and spaces.schema.choice_dim > MOST_CHOICES:
        raise UserError(
            f"Limits can be measured for up to {MOST_CHOICES} amounts and discrete actions to choose from, "
            f"and this task has {spaces.schema.choice_dim:,}. Leave out limits.*, or use allowed."
        )
    if world is None:
        return
    costs = world.release.findings.get("costs")
    measured = costs.values["columns"] if costs else []
    if unmeasured := [name for name in in_force(config.limits) if name not in measured]:
        others = f", but only {', '.join(measured)}" if measured else ""
        raise UserError(
            f"{config.from_run} did not measure {unmeasured[0]!r}{others}, and from reads no data. Train "
            f"a new model with limits.{unmeasured[0]}, or judge this run's policy with `pdmbrl estimate`."
        )
