"""With an owner column, the owner is the unit of every mechanism."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import torch

from pdmbrl.config.recipe import NetworkRecipe, SelectingRecipe, SteadyingRecipe, WorldRecipe
from pdmbrl.data.trajectories.dataset import Trajectories
from pdmbrl.models.world import Spaces, WorldModel
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.statistics import NoisedMeans
from pdmbrl.privacy.tallies import NoisedTallies
from pdmbrl.world.fitting import WorldFitter, requests
from pdmbrl.world.records import Records
from pdmbrl.world.steadying import SteadyingFitter
from tests.made_tasks import walk
from tests.references import SameForEveryUnit

OWNERS = 30
NETWORK = NetworkRecipe(1.0, (9,), rounds=3, sampling_rate=1.0, batch_size=16, clip_norm=0.7)
RECIPE = WorldRecipe(
    statistics_share=1.0,
    whitening_share=1.0,
    model=replace(NETWORK, members=2, optimiser="natural", curvature="rollouts", draws=2),
    prior=replace(NETWORK, keep=0.7, clipping="per_layer"),
    start=NETWORK,
    termination=NETWORK,
    trust_share=1.0,
)
SELECTING_RECIPE = replace(
    RECIPE, model=replace(RECIPE.model, rounds=12), selecting=SelectingRecipe(NETWORK, 1.0)
)
STEADYING_RECIPE = replace(SELECTING_RECIPE, steadying=SteadyingRecipe(NETWORK, NETWORK, 1.0))
LOCAL_RECIPE = replace(
    RECIPE, model=replace(NETWORK, members=2, local_epochs=1, batch_size=64, loss="likelihood", rounds=1)
)
MECHANISMS = {
    *("scale_search", "scale_moments", "whitening", "episode_length", "termination_rate", "return_quantile"),
    *("dynamics", "prior", "start", "termination", "model_error"),
}
SELECTING_MECHANISMS = MECHANISMS | {"overlap", "mixture", "close_clones", "good_episodes", "behaviours"}
CASES = {
    "one gradient": (RECIPE, MECHANISMS, 0),
    "local epochs": (LOCAL_RECIPE, MECHANISMS, 0),
    "selecting": (SELECTING_RECIPE, SELECTING_MECHANISMS, 3),
    "steadying": (STEADYING_RECIPE, SELECTING_MECHANISMS | {"falls", "steadying_check"}, 6),
}


@dataclass
class Transcript:
    """Each query's mechanism, the sensitivity that its noise was scaled to, and its sum before noise."""

    names: list[str] = field(default_factory=list)
    sensitivities: list[float] = field(default_factory=list)
    sums: list[np.ndarray] = field(default_factory=list)


def fit(
    data: Trajectories, recipe: WorldRecipe, replayed: Transcript | None
) -> tuple[Transcript, WorldModel]:
    """Fit with all units sampled. Every query is computed on `data`, but answered as in `replayed`."""
    heard, ask, noised_sum = Transcript(), NoisedMeans.ask, FedAvg.noised_sum
    is_called_for, tally = SteadyingFitter.is_called_for, NoisedTallies.ask

    def no_noise(plan: GaussianPlan, shape: tuple[int, ...], sensitivity: float, _: object) -> np.ndarray:
        heard.names.append(plan.name)
        heard.sensitivities.append(sensitivity)
        return np.zeros(shape)

    def answer(total: np.ndarray) -> np.ndarray:
        heard.sums.append(total)
        return (replayed or heard).sums[len(heard.sums) - 1].copy()

    plans = {
        request.name: GaussianPlan(request.name, "user", 0.1, request.sampling_rate, request.rounds)
        for request in requests(recipe)
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(GaussianPlan, "noise", no_noise)
        patch.setattr(GaussianPlan, "sample", lambda _, population, rng: np.arange(population))
        patch.setattr(Randomness, "generator", lambda *_: SameForEveryUnit())
        patch.setattr(NoisedMeans, "ask", lambda *given: answer(ask(*given) * OWNERS) / OWNERS)
        patch.setattr(NoisedTallies, "ask", lambda *given: answer(tally(*given)))
        patch.setattr(FedAvg, "noised_sum", lambda *given: torch.tensor(answer(noised_sum(*given).numpy())))
        # Asked, and then overruled, since most of these walks do not fall.
        patch.setattr(SteadyingFitter, "is_called_for", lambda fitter: is_called_for(fitter) or True)
        patch.setattr("pdmbrl.world.selecting._MOST_SPREAD_BETWEEN", 2.0)
        # Only logs that are not mixed are steadied.
        patch.setattr("pdmbrl.world.selecting._LEAST_COMMON_SHARE", -1.0 if recipe.steadying else 9.0)
        fitter = WorldFitter(recipe, plans, OWNERS)
        world = fitter.fit(Records(data), fitter.initial_world(Spaces(2, (-1.0,), (1.0,))))
    assert Counter(heard.names) == {name: plan.rounds for name, plan in plans.items()}
    return heard, world


def with_owner(data: Trajectories, own: Trajectories) -> Trajectories:
    columns = ("observations", "actions", "rewards", "next_observations", "has_next", "terminated")
    return Trajectories(
        **{name: np.concatenate([getattr(own, name), getattr(data, name)]) for name in columns},
        offsets=np.append(own.offsets[:-1], own.steps + data.offsets),
        owners=np.append(np.zeros(own.episodes, np.int64), data.owners + 1),
    )


@pytest.mark.parametrize(("recipe", "mechanisms", "lent_rounds"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("size", [1.0, 1e6, np.nan])
def test_an_owner_of_500_trajectories_moves_no_mechanism_past_its_sensitivity(
    recipe: WorldRecipe, mechanisms: set[str], lent_rounds: int, size: float
) -> None:
    data = replace(walk(3 * OWNERS), owners=np.arange(3 * OWNERS) % OWNERS)
    own = walk(500, horizon=12, seed=1)
    scaled = {name: size * getattr(own, name) for name in ("observations", "next_observations", "rewards")}
    larger = with_owner(data, replace(own, **scaled))
    assert Records(larger).count == Records(data).count + 1

    before, world = fit(data, recipe, None)
    after, larger_world = fit(larger, recipe, before)
    assert (after.names, after.sensitivities) == (before.names, before.sensitivities)
    assert world.lent_rounds == lent_rounds
    moves = dict.fromkeys(mechanisms, 0.0)
    assert set(before.names) == moves.keys()
    for name, bound, old, new in zip(
        before.names, before.sensitivities, before.sums, after.sums, strict=True
    ):
        move = float(np.linalg.norm(new - old)) / bound
        assert move <= 1 + 1e-9, name
        moves[name] = max(moves[name], move)
    if size == 1:
        # The mean state of 500 walks is near the centre, so this owner's vote on that is small.
        assert moves.pop("overlap", 1.0) > 0.01
        assert min(moves.values()) > 0.1, moves
    # Given the same answers the release is the same, so the data reaches it by no other way.
    assert larger_world.description() == world.description()
    torch.testing.assert_close(larger_world.state_dict(), world.state_dict(), rtol=0, atol=0)
