"""A round of DP-FedAvg: its sensitivity, its noise, and its agreement with a plain loop."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from scipy import stats
from torch import Tensor

from pdmbrl.models.dynamics import huber_gradient, likelihood_gradient
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy import updates
from pdmbrl.privacy.clipping import Clipping
from pdmbrl.privacy.curvature import inverse_roots
from pdmbrl.privacy.fedavg import FedAvg
from pdmbrl.privacy.plans import GaussianPlan
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.privacy.servers import Server
from pdmbrl.privacy.units import Units
from pdmbrl.privacy.updates import LocalTraining, LossGradient, Objective, gradient_of
from tests.references import (
    DTYPES,
    PATHS,
    SameForEveryUnit,
    plain_forward,
    random_network,
    relative_error,
    seeded,
    use_path,
)

INPUTS, TARGETS, NORM = 5, 3, 0.7
PLAN = GaussianPlan("dynamics", "trajectory", 1.3, 0.5, 40)


def trajectories(*lengths: int, seed: int = 1) -> list[Tensor]:
    """Each is [steps, inputs and then targets]."""
    return list(torch.randn(sum(lengths), INPUTS + TARGETS, generator=seeded(seed)).split(lengths))


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum(-1)


def objective_of(data: list[Tensor], gradient: LossGradient | None = None) -> Objective:
    table, owners = torch.cat(data), np.repeat(np.arange(len(data)), [len(unit) for unit in data])
    return Objective(
        Units.from_owners(owners, len(data)),
        lambda rows: table[torch.from_numpy(rows)].split([INPUTS, TARGETS], -1),
        gradient or gradient_of(squared_error),
    )


def whole_sum(trainer: FedAvg, network: EnsembleMLP, objective: Objective) -> Tensor:
    return trainer.clipped_sum(network, objective, np.arange(len(objective.units)), SameForEveryUnit())


def strangers() -> dict[str, Tensor]:
    (usual,) = trajectories(12, seed=2)
    return {
        "usual": usual,
        "one step": usual[:1],
        "long": trajectories(90, seed=3)[0],
        "large": 1e4 * usual,
        "huge": 1e17 * usual,
        "overflowing": 1e37 * usual,
        "zero": 0 * usual,
        "one NaN": usual.index_put((torch.tensor(0), torch.tensor(1)), torch.tensor(math.nan)),
        "NaN": math.nan * usual,
        "infinite": math.inf * usual,
    }


@pytest.mark.parametrize("per_layer", [False, True], ids=["flat", "per layer"])
@pytest.mark.parametrize("kind", ["gradient", "natural", "epochs"])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("path", PATHS)
def test_adding_any_trajectory_moves_the_sum_by_at_most_the_norm(
    monkeypatch: pytest.MonkeyPatch, path: str, dtype: torch.dtype, kind: str, per_layer: bool
) -> None:
    use_path(monkeypatch, path)
    network = random_network(3, (INPUTS, 17, 33, 2 * TARGETS))
    local = LocalTraining(2, 17, 0.05) if kind == "epochs" else LocalTraining(0, 13)
    roots = inverse_roots(network, 0) if kind == "natural" else None
    others = trajectories(1, 4, 30, 17, 18, 9, 40, 2, 21, 13)
    for normalise, gradient in ((True, huber_gradient), (False, likelihood_gradient)):
        trainer = FedAvg(PLAN, 10, Clipping(NORM, per_layer, normalise), local, dtype=dtype)
        before = whole_sum(trainer, network, replace(objective_of(others, gradient), roots=roots))
        moves = {}
        for place, (name, stranger) in enumerate(strangers().items()):
            added = objective_of([*others[:place], stranger, *others[place:]], gradient)
            after = whole_sum(trainer, network, replace(added, roots=roots))
            moves[name] = float((after.double() - before.double()).norm())
        assert all(move <= NORM for move in moves.values()), moves
        assert max(moves.values()) > (0.99 if normalise else 0.8) * NORM
        assert moves["NaN"] < 1e-4 * NORM


@pytest.mark.parametrize("per_layer", [False, True], ids=["flat", "per layer"])
@pytest.mark.parametrize("size", [1e-30, 1e-20, 1e-8, 1.0, 1e15, 1e30])
def test_the_bound_survives_rounding_in_a_wide_layer(size: float, per_layer: bool) -> None:
    """Equal values are the worst case for a float32 sum of squares."""
    total = [(torch.zeros(1, 509, 512), torch.zeros(1, 1, 512))]
    update = [(torch.full((1, 1, 509, 512), 1.1 * size), torch.full((1, 1, 1, 512), size))]
    Clipping(NORM, per_layer, normalise=True).add(total, update, torch.ones(1, dtype=torch.bool))
    assert torch.cat(total[0], 1).double().norm() <= NORM


def plain_update(network: EnsembleMLP, unit: Tensor, local: LocalTraining) -> Tensor:
    """The members share no weights, so the gradient of their summed losses holds each one's own."""

    def gradient(weights: Tensor, rows: Tensor) -> Tensor:
        weights = weights.detach().requires_grad_()
        outputs = plain_forward(network.layers(weights), rows[:, :INPUTS].double())
        return torch.autograd.grad(squared_error(outputs, rows[:, INPUTS:]).mean(1).sum(), weights)[0]

    weights, size = network.weights.double(), local.batch_size
    if not local.epochs:
        places = (np.arange(size) + SameForEveryUnit().random((1, size))[0]) * len(unit) / size
        return gradient(weights, unit[places.astype(int)])
    for _ in range(local.epochs):
        for rows in unit[SameForEveryUnit().random((1, len(unit)))[0].argsort()].split(size):
            weights = weights - local.learning_rate * gradient(weights, rows)
    return network.weights - weights


def plain_clip(network: EnsembleMLP, update: Tensor, clipping: Clipping) -> Tensor:
    layers = network.layers(update)
    groups = [list(layer) for layer in layers] if clipping.per_layer else [[p for la in layers for p in la]]
    bound = clipping.norm / math.sqrt(network.members * len(groups))
    for member, parts in product(range(network.members), groups):
        scale = bound / math.sqrt(sum(float(part[member].square().sum()) for part in parts))
        for part in parts:
            part[member] *= scale if clipping.normalise else min(1.0, scale)
    return update


@pytest.mark.parametrize(
    "local",
    [LocalTraining(0, 7), LocalTraining(1, 100, 0.05), LocalTraining(1, 1, 0.01), LocalTraining(3, 16, 0.05)],
    ids=["one gradient", "one step", "many steps", "three epochs"],
)
@pytest.mark.parametrize("path", PATHS)
def test_batched_updates_equal_a_plain_autograd_loop(
    monkeypatch: pytest.MonkeyPatch, path: str, local: LocalTraining
) -> None:
    use_path(monkeypatch, path)
    network, data = random_network(2, (INPUTS, 9, 19, TARGETS)), trajectories(70, 1, 0, 16, 17, 5, *[3] * 14)
    plain = [plain_update(network, unit, local) for unit in data if len(unit)]
    median = float(torch.stack(plain).norm(dim=1).median())
    clippings = (Clipping(1e6), Clipping(median), Clipping(median, True), Clipping(NORM, normalise=True))
    for chunk_floats, clipping in zip((10**7, 1, 10**7, 1), clippings, strict=True):
        monkeypatch.setitem(updates._CHUNK_FLOATS, "cpu", chunk_floats)
        expected = sum(plain_clip(network, update.clone(), clipping) for update in plain)
        found = whole_sum(FedAvg(PLAN, 10, clipping, local), network, objective_of(data))
        assert relative_error(found, expected) < 3e-4


@pytest.mark.parametrize("per_layer", [False, True], ids=["flat", "per layer"])
@pytest.mark.parametrize("sampling_rate", [1.0, 1e-12], ids=["full round", "empty round"])
def test_the_noise_measured_is_z_times_the_norm(sampling_rate: float, per_layer: bool) -> None:
    network, plan = random_network(3, (INPUTS, 100, 100, TARGETS)), replace(PLAN, sampling_rate=sampling_rate)
    trainer = FedAvg(plan, 50, Clipping(NORM, per_layer, True), randomness=Randomness(0))
    objective = objective_of(trajectories(*[1] * 50))
    signal = whole_sum(trainer, network, objective) if sampling_rate == 1 else 0
    first, second = (trainer.noised_sum(network, objective, index) - signal for index in range(2))
    deviation = plan.noise_multiplier * NORM
    assert float(first.std()) == pytest.approx(deviation, rel=0.015)
    assert stats.kstest(first.numpy(), "norm", (0, deviation)).pvalue > 1e-3
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_empty_rounds_step_and_the_divisor_is_the_noised_count() -> None:
    network, plan = random_network(3, (INPUTS, 100, 100, TARGETS)), replace(PLAN, sampling_rate=1e-9)
    before, server = network.weights.clone(), Server("sgd", 1.0, decay=False)
    trainer = FedAvg(plan, 4e9, Clipping(NORM), server=server, randomness=Randomness(0))
    trainer.fit(network, objective_of(trajectories(3, 3)))
    expected = math.sqrt(plan.rounds) * plan.noise_multiplier * NORM / 4
    assert float((network.weights - before).std()) == pytest.approx(expected, rel=0.015)


def test_no_round_runs_outside_the_plan() -> None:
    with pytest.raises(ValueError, match="covers 40 rounds"):
        FedAvg(PLAN, 2).noised_sum(random_network(1, (INPUTS, TARGETS)), objective_of(trajectories(3)), 40)


@pytest.mark.parametrize("server", [Server("sgd", 0.5), Server("adam", 0.05), Server("natural", 0.2)])
def test_each_server_learns_a_known_map_under_noise(server: Server) -> None:
    data = trajectories(*[8] * 300)
    for unit in data:
        unit[:, INPUTS:] = unit[:, :TARGETS] - 0.5 * unit[:, -1 + INPUTS, None]
    network, table = random_network(2, (INPUTS, 16, TARGETS)), torch.cat(data)
    trainer = FedAvg(
        replace(PLAN, rounds=80), 300, local=LocalTraining(0, 8), server=server, randomness=Randomness(0)
    )
    snapshots = trainer.fit(network, objective_of(data), snapshots=3)
    assert (network(table[:, :INPUTS]) - table[:, INPUTS:]).square().mean() < 0.1
    assert torch.equal(snapshots[0], network.weights)
    assert (snapshots[1] - snapshots[0]).norm() < (snapshots[2] - snapshots[0]).norm()
