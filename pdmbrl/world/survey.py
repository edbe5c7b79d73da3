"""The private statistics that come before any network: lengths, scales, categories and whitening."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from pdmbrl.config.recipe import WorldRecipe
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.statistics import Floats, quantile
from pdmbrl.runs.journal import Journal
from pdmbrl.tasks.formula import Formula
from pdmbrl.world import lengths, objectives
from pdmbrl.world.category_codes import fit_categories
from pdmbrl.world.records import Records
from pdmbrl.world.returns import (
    RETURN_SPAN,
    ReturnScale,
    discount_for,
    returns_to_go,
    step_rewards,
    typical_rows,
    widened,
)
from pdmbrl.world.scaling import Scales, fit_scalers, fit_whitening

ScalerFit = Callable[[Sequence[Floats]], Scales]
"""Sets the world's scalers, and gives the scales of other columns [rows] too."""

# Where nothing says how long an episode is, and no dynamics need to know.
_USUAL_LENGTH = 20


@dataclass(frozen=True)
class Survey:
    """What later stages need, and the world model does not hold. It is all noised."""

    least_return: float | None = None
    """Of the episodes that the prior clones."""
    returns: ReturnScale = field(default_factory=ReturnScale)


def surveyed(
    world: WorldModel,
    records: Records,
    recipe: WorldRecipe,
    gate: Gate[Records],
    formula: Formula | None,
    journal: Journal,
    exact_scalers: ScalerFit | None = None,
) -> Survey:
    """Set the world's horizon, scalers and categories, or restore them from the `journal`."""
    if saved := journal.restore():
        _, tensors, stated = saved
        for part in {"termination", "ending"} - stated["parts"].keys():
            setattr(world, part, None)
        world.load_state_dict(world.state_dict() | tensors)
        world.horizon, world.action_power = stated["horizon"], float(np.float32(stated["action_power"]))
        return Survey(stated["least_return"], ReturnScale(**stated.get("returns", {})))
    data, plans = records.data, gate.plans
    scale, returns, others = ReturnScale(_survey_episodes(world, records, gate)), np.zeros(0), {}
    if "unit_size" in plans:
        scale = replace(scale, rows=typical_rows(records, gate))
    if world.categories or "action_effects" in plans:
        others["returns"] = returns = returns_to_go(data, step_rewards(data, formula), scale.discount)
    if world.ending and data.rewards is not None:
        others["last_rewards"] = np.where(data.terminated, data.rewards, np.nan)
    found = [(0.0, 1.0)] * len(others)
    if exact_scalers:
        found = exact_scalers(list(others.values()))
    elif "scale_search" in plans:
        # Cloning needs the reward's scale only to rank episodes.
        with_targets = recipe.model is not None or "return_quantile" in plans
        found = fit_scalers(world, records, gate, with_targets, list(others.values()))
    scales = dict(zip(others, found, strict=True))
    if "reward_spreads" in plans and data.rewards is not None and not exact_scalers:
        if world.schema.step_rewards:
            others["rewards"] = np.where(data.terminated & (world.ending is not None), np.nan, data.rewards)
            scales["rewards"] = float(world.targets.centre[-1]), float(world.targets.scale[-1])
        if others:
            scales = dict(
                zip(others, widened([*others.values()], [*scales.values()], records, gate), strict=True)
            )
    if "rewards" in scales:
        world.targets.centre[-1], world.targets.scale[-1] = scales["rewards"]
    if world.ending and "last_rewards" in scales:
        world.ending.reward.set(*np.array([scales["last_rewards"]]).T)
    if "returns" in scales:
        scale = replace(scale, centre=scales["returns"][0], spread=scales["returns"][1])
    if world.categories:
        standardised = np.clip((returns - scale.centre) / scale.spread, -4, 4)
        fit_categories(world, records, standardised, scale, gate)
    if "whitening" in plans:
        fit_whitening(world, records, gate)
    survey = Survey(_least_return(world, records, recipe, gate), scale)
    journal.save(0, world.state_dict(), world.description() | asdict(survey))
    return survey


def _survey_episodes(world: WorldModel, records: Records, gate: Gate[Records]) -> float:
    """Set the horizon, and drop a model of endings if there are none. Returns the discount for returns."""
    typical, share = world.horizon or _USUAL_LENGTH, 0.0
    if world.termination or world.ending:
        share = lengths.terminating_share(records, gate)
    if "episode_length" in gate.plans:
        typical = lengths.typical_length(records, gate)
        world.horizon = lengths.horizon_for(typical, share) if world.ending else typical
    if not share:
        world.termination = world.ending = None
    if world.termination:
        last = objectives.LAST_STEP_SHARE
        world.termination.oversampling.fill_(math.log1p(world.horizon * last / (1 - last)))
    if world.ending:
        world.ending.offsets[0] = -math.log(max(typical / min(share, 1.0) - 1, 0.1))
    return discount_for(typical, share)


def _least_return(
    world: WorldModel, records: Records, recipe: WorldRecipe, gate: Gate[Records]
) -> float | None:
    if "return_quantile" not in gate.plans or recipe.prior is None:
        return None
    scale = float(world.targets.scale[-1])
    values = np.arcsinh(records.returns / scale)
    return scale * math.sinh(
        quantile(values, records.episode_units, 1 - recipe.prior.keep, RETURN_SPAN, gate, "return_quantile")
    )
