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
from pdmbrl.privacy.curvature import inverse_roots
from pdmbrl.privacy.fedavg import Clipping, Turn
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.privacy.servers import Server
from pdmbrl.privacy.units import Units
from pdmbrl.privacy.updates import LocalTraining, LossGradient, Objective
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from tests.references import (
    DTYPES,
    PATHS,
    SameForEveryUnit,
    clipped_sum,
    plain_forward,
    random_network,
    relative_error,
    seeded,
    trainer_of,
    use_path,
)

INPUTS, TARGETS, NORM = 5, 3, 0.7
PLAN = GaussianPlan("dynamics", "trajectory", 1.3, 0.5, 40)


def trajectories(*lengths: int, seed: int = 1) -> list[Tensor]:
    """Each is [steps, inputs and then targets]."""
    return list(torch.randn(sum(lengths), INPUTS + TARGETS, generator=seeded(seed)).split(lengths))


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs - targets).square().sum(-1)


def squared_error_gradient(outputs: Tensor, targets: Tensor) -> Tensor:
    return 2 * (outputs - targets)


def objective_of(data: list[Tensor], gradient: LossGradient | None = None) -> Objective:
    table, owners = torch.cat(data), np.repeat(np.arange(len(data)), [len(unit) for unit in data])
    return Objective(
        Units.from_owners(owners, len(data)),
        lambda rows: table[torch.from_numpy(rows)].split([INPUTS, TARGETS], -1),
        gradient or squared_error_gradient,
    )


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
        trainer = trainer_of(PLAN, 10, Clipping(NORM, per_layer, normalise), local, dtype=dtype)
        before = clipped_sum(trainer, network, replace(objective_of(others, gradient), roots=roots))
        moves = {}
        for place, (name, stranger) in enumerate(strangers().items()):
            added = objective_of([*others[:place], stranger, *others[place:]], gradient)
            after = clipped_sum(trainer, network, replace(added, roots=roots))
            moves[name] = float((after.double() - before.double()).norm())
        assert all(move <= NORM for move in moves.values()), moves
        assert max(moves.values()) > (0.99 if normalise else 0.8) * NORM
        assert moves["NaN"] < 1e-4 * NORM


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
    for clipping in clippings:
        expected = sum(plain_clip(network, update.clone(), clipping) for update in plain)
        found = clipped_sum(trainer_of(PLAN, 10, clipping, local), network, objective_of(data))
        assert relative_error(found, expected) < 3e-4


@pytest.mark.parametrize("per_layer", [False, True], ids=["flat", "per layer"])
@pytest.mark.parametrize("sampling_rate", [1.0, 1e-12], ids=["full round", "empty round"])
def test_the_noise_measured_is_z_times_the_norm(sampling_rate: float, per_layer: bool) -> None:
    network, plan = random_network(3, (INPUTS, 100, 100, TARGETS)), replace(PLAN, sampling_rate=sampling_rate)
    trainer = trainer_of(plan, 50, Clipping(NORM, per_layer, True))
    objective = objective_of(trajectories(*[1] * 50))
    signal = clipped_sum(trainer, network, objective) if sampling_rate == 1 else 0
    first, second = (trainer.noised_sum(network, objective) - signal for _ in range(2))
    deviation = plan.noise_multiplier * NORM
    assert float(first.std()) == pytest.approx(deviation, rel=0.015)
    assert stats.kstest(first.numpy(), "norm", (0, deviation)).pvalue > 1e-3
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_empty_rounds_step_and_the_divisor_is_the_noised_count() -> None:
    network, plan = random_network(3, (INPUTS, 100, 100, TARGETS)), replace(PLAN, sampling_rate=1e-9)
    before, server = network.weights.clone(), Server("sgd", 1.0, decay=False)
    trainer = trainer_of(plan, 4e9, Clipping(NORM), server=server)
    trainer.fit(network, objective_of(trajectories(3, 3)))
    expected = math.sqrt(plan.rounds) * plan.noise_multiplier * NORM / 4
    assert float((network.weights - before).std()) == pytest.approx(expected, rel=0.015)


@pytest.mark.parametrize(
    "local", [LocalTraining(0, 4), LocalTraining(1, 4, 0.01)], ids=["gradient", "epochs"]
)
def test_units_too_many_to_hold_at_once_add_up_as_they_do_alone(local: LocalTraining) -> None:
    network, data = random_network(1, (INPUTS, 900, 900, TARGETS)), trajectories(*range(1, 12))
    trainer = trainer_of(PLAN, 10, Clipping(NORM), local)
    expected = sum(clipped_sum(trainer, network, objective_of([unit])) for unit in data)
    assert relative_error(clipped_sum(trainer, network, objective_of(data)), expected) < 1e-4


def test_a_fit_that_is_restored_leaves_no_round_to_ask_again(tmp_path) -> None:
    folder, objective = RunFolder.create(tmp_path / "run"), objective_of(trajectories(3))
    for _ in range(2):
        trainer, network = trainer_of(PLAN, 2), random_network(1, (INPUTS, TARGETS))
        trainer.fit(network, objective, Journal(folder, "dynamics"))
        with pytest.raises(ValueError, match="covers 40 rounds"):
            trainer.noised_sum(network, objective)


def test_the_rounds_before_a_turn_are_never_drawn_again_and_those_after_it_learn_its_objective(tmp_path):
    folder, asked = RunFolder.create(tmp_path / "run"), []

    def counted(name):
        def gradient(outputs, targets):
            asked.append(name)
            return squared_error_gradient(outputs, targets)

        return objective_of(trajectories(3), gradient)

    def fit(turned):
        trainer = trainer_of(GaussianPlan("dynamics", "trajectory", 1.3, 1.0, 40), 2)
        network, journal = random_network(1, (INPUTS, TARGETS)), Journal(folder, "dynamics")
        trainer.fit(network, counted("first"), journal, turn=Turn(0.25, turned))

    with pytest.raises(ZeroDivisionError):
        fit(lambda: 1 / 0)
    fit(lambda: counted("second"))
    assert asked == ["first"] * 10 + ["second"] * 30


@pytest.mark.parametrize("server", [Server("sgd", 0.5), Server("adam", 0.05), Server("natural", 0.2)])
def test_each_server_learns_a_known_map_under_noise(server: Server) -> None:
    data = trajectories(*[8] * 300)
    for unit in data:
        unit[:, INPUTS:] = unit[:, :TARGETS] - 0.5 * unit[:, -1 + INPUTS, None]
    network, table = random_network(2, (INPUTS, 16, TARGETS)), torch.cat(data)
    trainer = trainer_of(replace(PLAN, rounds=80), 300, local=LocalTraining(0, 8), server=server)
    snapshots = trainer.fit(network, objective_of(data), snapshots=3)
    assert (network(table[:, :INPUTS]) - table[:, INPUTS:]).square().mean() < 0.1
    assert torch.equal(snapshots[0], network.weights)
    assert (snapshots[1] - snapshots[0]).norm() < (snapshots[2] - snapshots[0]).norm()
