"""The stage that spends budget: from records to a world model."""

import math
from dataclasses import asdict

from pdmbrl.common.compute import Compute
from pdmbrl.common.console import warn
from pdmbrl.common.errors import UserError
from pdmbrl.config.train import TrainConfig
from pdmbrl.methods import recipes
from pdmbrl.pipeline.inputs import Dataset, problem_of
from pdmbrl.privacy.accounting import epsilon_spent, gaussian_event
from pdmbrl.privacy.budget import COUNT_SHARE, Budget
from pdmbrl.privacy.events import Event
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger_charge import Charge
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.reports.statement import with_caveats
from pdmbrl.rewards.spending import relative_noise
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from pdmbrl.runs.tensors import encode
from pdmbrl.world import exact
from pdmbrl.world.fitting import WorldFitter, initial_world, requests
from pdmbrl.world.released import ReleasedWorld

# With z given, the room left above the dynamics' own epsilon for the other mechanisms.
_ROOM_BESIDE_GIVEN_NOISE = 1.02
# A run asks for hundreds of means, so where a lone one is this noisy, none of them says anything.
_DROWNING_NOISE = 0.02


def target_epsilon(config: TrainConfig) -> float:
    """The most that the run may spend, known before it reads a record."""
    privacy = config.privacy
    if config.method == "mopo":
        return math.inf
    if privacy.noise_multiplier is None:
        return privacy.epsilon
    rate = config.model.sampling_rate or recipes.PAPER_SAMPLING_RATE
    event = gaussian_event(privacy.noise_multiplier, rate, config.model.rounds or recipes.PAPER_ROUNDS)
    return (
        _ROOM_BESIDE_GIVEN_NOISE
        * epsilon_spent([event], privacy.delta, privacy.accountant)
        / (1 - COUNT_SHARE)
    )


def warn_if_drowned(units: int, epsilon: float, delta: float) -> None:
    """Tell the holder, before any budget is claimed, if the data is too small for this epsilon."""
    if (noise := relative_noise(epsilon, delta, units)) > _DROWNING_NOISE:
        warn(
            f"With so few units ({units:,}), noise will drown the data at epsilon = {epsilon:.3g}: even one "
            f"mean that had the whole budget would be off by {noise:.0%} of its range. The budget is spent "
            f"all the same. Bring well over {math.ceil(units * noise / _DROWNING_NOISE):,} units, or raise "
            "privacy.epsilon."
        )


def fit_world(
    config: TrainConfig, dataset: Dataset, folder: RunFolder, charge: Charge, compute: Compute
) -> ReleasedWorld:
    folder = charge.guarding(folder)
    records, privacy = dataset.records, config.privacy
    budget = Budget(
        target_epsilon(config),
        privacy.delta,
        records.unit,
        privacy.accountant,
        Randomness(privacy.noise_seed),
    )
    saved = folder.load_checkpoint("plan")
    count = saved[1]["noised_count"] if saved else budget.release_count(records.count)
    problem = problem_of(dataset.spaces, config.horizon)
    recipe = recipes.world_recipe(config, problem, count)
    if saved:
        budget.charge(*map(Event.from_json, saved[1]["events"]))
        if set(budget.plans()) != {request.name for request in requests(recipe)}:
            raise UserError(f"{folder.path} was begun by another version of pdmbrl. Finish it with that one.")
    else:
        budget.divide(requests(recipe))
        events = [event.to_json() for event in budget.events]
        folder.save_checkpoint("plan", {}, {"noised_count": count, "events": events})
    guarantee = with_caveats(budget.guarantee(), *records.data.caveats)
    if config.method == "mopo":
        guarantee = Guarantee(math.inf, privacy.delta, records.unit).voided("method=mopo reads the raw data")
    world = initial_world(dataset.spaces, recipe, config.seed).to(compute.device)
    # From here on noised values reach the terminal and TensorBoard, so the ledger must cover them first.
    charge.record(guarantee)
    if guarantee.events and count * privacy.delta > 0.5:
        warn(
            f"privacy.delta={privacy.delta:g} is large for this many units. "
            f"Keep it well under {1 / count:.0e}."
        )
    if config.method == "mopo":
        exact.fit_exact_scalers(world, records, config.seed)
    world = WorldFitter(recipe, budget.plans(), count, budget.randomness, compute, folder).fit(records, world)
    settings = {
        "method": config.method,
        "env": dataset.spaces.env_id,
        # mopo and a given noise multiplier both ignore the setting.
        "privacy": asdict(privacy) | {"epsilon": guarantee.epsilon},
        **asdict(recipe),
    }
    if config.method == "mopo":
        ensemble = recipes.mopo_recipe(config, problem)
        exact.fit_ensemble(world, records, ensemble, compute, config.seed, Journal(folder, "dynamics"))
        settings["model"] = asdict(ensemble)
    meta = world.description() | {"guarantee": guarantee.to_json(), "settings": settings}
    return ReleasedWorld.decode(encode(world.state_dict(), meta))
