"""The private statistics that come before any network: lengths, scales, categories and whitening."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from pdmbrl.config.recipe import WorldRecipe
from pdmbrl.models.world import WorldModel
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.selection import NamesPlan, NoisedNames
from pdmbrl.privacy.statistics import Floats, NoisedMeans, quantile
from pdmbrl.privacy.tallies import NoisedTallies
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
class Mechanisms:
    plans: dict[str, GaussianPlan]
    noised_count: float
    randomness: Randomness

    def means(self, name: str) -> NoisedMeans:
        return NoisedMeans(self.plans[name], self.noised_count, self.randomness)

    def tallies(self, name: str) -> NoisedTallies:
        return NoisedTallies(self.plans[name], self.randomness)

    def names(self, name: str, most: int, log_failure: float) -> NoisedNames:
        return NoisedNames(NamesPlan(self.plans[name], most, log_failure), self.randomness)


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
    mechanisms: Mechanisms,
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
    data, plans = records.data, mechanisms.plans
    scale, returns, others = ReturnScale(_survey_episodes(world, records, mechanisms)), np.zeros(0), {}
    if "unit_size" in plans:
        scale = replace(scale, rows=typical_rows(records, mechanisms.means("unit_size")))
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
        queries = mechanisms.means("scale_search"), mechanisms.means("scale_moments")
        found = fit_scalers(world, records, *queries, with_targets, list(others.values()))
    scales = dict(zip(others, found, strict=True))
    if "reward_spreads" in plans and data.rewards is not None and not exact_scalers:
        if world.schema.step_rewards:
            others["rewards"] = np.where(data.terminated & (world.ending is not None), np.nan, data.rewards)
            scales["rewards"] = float(world.targets.centre[-1]), float(world.targets.scale[-1])
        if others:
            query = mechanisms.means("reward_spreads")
            scales = dict(
                zip(others, widened([*others.values()], [*scales.values()], records, query), strict=True)
            )
    if "rewards" in scales:
        world.targets.centre[-1], world.targets.scale[-1] = scales["rewards"]
    if world.ending and "last_rewards" in scales:
        world.ending.reward.set(*np.array([scales["last_rewards"]]).T)
    if "returns" in scales:
        scale = replace(scale, centre=scales["returns"][0], spread=scales["returns"][1])
    if world.categories:
        standardised = np.clip((returns - scale.centre) / scale.spread, -4, 4)
        fit_categories(world, records, standardised, scale, mechanisms.tallies("category_codes"))
    if "whitening" in plans:
        fit_whitening(world, records, mechanisms.means("whitening"))
    survey = Survey(_least_return(world, records, recipe, mechanisms), scale)
    journal.save(0, world.state_dict(), world.description() | asdict(survey))
    return survey


def _survey_episodes(world: WorldModel, records: Records, mechanisms: Mechanisms) -> float:
    """Set the horizon, and drop a model of endings if there are none. Returns the discount for returns."""
    typical, share = world.horizon or _USUAL_LENGTH, 0.0
    if world.termination or world.ending:
        share = lengths.terminating_share(records, mechanisms.means("termination_rate"))
    if "episode_length" in mechanisms.plans:
        typical = lengths.typical_length(records, mechanisms.means("episode_length"))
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
    world: WorldModel, records: Records, recipe: WorldRecipe, mechanisms: Mechanisms
) -> float | None:
    if "return_quantile" not in mechanisms.plans or recipe.prior is None:
        return None
    scale, search = float(world.targets.scale[-1]), mechanisms.means("return_quantile")
    values = np.arcsinh(records.returns / scale)
    return scale * math.sinh(
        quantile(values, records.episode_units, 1 - recipe.prior.keep, RETURN_SPAN, search)
    )
