"""Wide tasks train without any term that grows with the square of their width, or are refused for free."""

import numpy as np
import pytest
import torch

import pdmbrl
from pdmbrl.common.folders import home
from pdmbrl.migrations.checkpoints import upgrade_checkpoints
from pdmbrl.models.prior import BehaviourPrior
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.privacy.curvature import inverse_roots
from pdmbrl.privacy.fedavg import Server
from pdmbrl.privacy.mechanisms import GaussianPlan
from pdmbrl.privacy.units import Units
from pdmbrl.privacy.updates import Objective
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.journal import Journal
from tests.references import seeded, trainer_of
from tests.tiny_runs import TINY_SIZES, run_train

EPISODES, STEPS = 12, 4
BOUNDS = ("action_low=0", "action_high=1")


def listed(count):
    return (f"action_values.action_0=[{','.join(map(str, range(count)))}]",)


def train(folder, columns, *keys):
    rng, rows = np.random.default_rng(0), EPISODES * STEPS
    np.savez(
        folder / "log.npz",
        observations=rng.normal(size=(rows, columns)),
        actions=rng.integers(2, size=(rows, 1)).astype(float),
        rewards=rng.normal(size=rows),
        terminals=np.zeros(rows),
        timeouts=np.arange(rows) % STEPS == STEPS - 1,
    )
    sizes = (*TINY_SIZES, "model.rounds=2", "prior.rounds=2", "start.rounds=2", f"horizon={STEPS}")
    return run_train(folder / "run", f"dataset={folder / 'log.npz'}", "privacy.epsilon=8", *sizes, *keys).out


@pytest.mark.parametrize(
    ("columns", "keys"),
    [(800, BOUNDS), (25, ("history=32", *listed(2))), (3, listed(800))],
    ids=["columns", "history", "action values"],
)
def test_a_wide_task_trains_and_its_release_holds_no_square_of_its_width(tmp_path, columns, keys):
    run = train(tmp_path, columns, *keys, "model.draws=0", "policy.choice=learned")
    assert np.isfinite(pdmbrl.load_policy(run).predict(np.zeros((2, columns)))[0]).all()
    assert (run / "release" / "world_model.safetensors").stat().st_size < 800**2 * 4 / 2


@pytest.mark.parametrize(
    ("columns", "keys"), [(400, ("history=32", *BOUNDS)), (3, ("history=3", *listed(4000)))]
)
def test_past_the_limit_nothing_is_spent(tmp_path, columns, keys):
    with pytest.raises(pdmbrl.UserError, match="the limit is 10,000"):
        train(tmp_path, columns, *keys)
    assert not list(home().rglob("*.json"))


def test_diagonal_roots_act_as_their_whole_matrices():
    network = EnsembleMLP(2, (800, 5, 790), "silu", seeded())
    inputs, gradient = torch.randn(6, 800, generator=seeded()), torch.randn(2, 6, 790, generator=seeded())
    roots, forward = (
        inverse_roots(network, 0),
        network.run(network.layers(network.weights), inputs, torch.float32),
    )
    for plain, found, pair in zip(
        forward.group_gradients(gradient, 3), forward.group_gradients(gradient, 3, roots), roots, strict=True
    ):
        left, right = (
            root if root.shape[1] == root.shape[2] else root.flatten(1).diag_embed() for root in pair
        )
        expected = left[:, None] @ torch.cat(plain, 2) @ right[:, None]
        torch.testing.assert_close(torch.cat(found, 2), expected, rtol=1e-3, atol=1e-3)


def test_a_stored_prior_that_whitens_all_of_many_inputs_acts_as_it_did():
    network, states = EnsembleMLP(1, (800, 2), "silu", seeded()), torch.randn(3, 800, generator=seeded())
    matrix, prior = torch.eye(800) + 0.01, BehaviourPrior(network)
    prior.load_state_dict({"whitening": matrix, "network.weights": network.weights.clone()})
    torch.testing.assert_close(prior(states), network(states @ matrix)[0].tanh())


def test_a_checkpoint_with_whole_wide_roots_resumes(tmp_path):
    network, inputs = EnsembleMLP(1, (800, 2), "silu", seeded()), torch.randn(4, 800, generator=seeded())
    weights, folder = torch.full_like(network.weights, 0.5), RunFolder.create(tmp_path / "run")
    roots = {"root.0": torch.eye(801)[None], "root.1": torch.eye(2)[None]}
    saved = {"weights": weights, "snapshots": weights[None], "momentum": 0 * weights, **roots}
    Journal(folder, "prior").save(1, saved, {})
    Journal(folder, "schema").save(0, {}, {"observations": []})
    upgrade_checkpoints(folder)
    objective = Objective(
        Units.from_owners(np.arange(4), 4), lambda rows: (inputs[rows],) * 2, lambda found, _: found
    )
    trainer = trainer_of(GaussianPlan("prior", "user", 1.0, rounds=2), 4.0, server=Server("natural"))
    trainer.fit(network, objective, Journal(folder, "prior"))
    assert 0 < (network.weights - weights).abs().max() < 0.01
