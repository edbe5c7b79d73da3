"""Policies of every quality for one task. The simulator only tunes how bad the spoiled ones are."""

import json
import shutil
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

import pdmbrl
from experiments.estimates.scripted import Script
from experiments.estimates.tasks import Task
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.predicting import coded_frames
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.runs.folder import RunFolder

TRAINING_SEED = 300
# No penalty, no halting and no anchor, in a model with large errors.
RECKLESS = pdmbrl.PolicyConfig(
    algorithm="ppo", updates=1600, penalty_weight=0, halt=0, anchor=0, model_noise=0, actor_learning_rate=3e-3
)


def with_policy(source: Path, out: Path, policy: Policy) -> Path:
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(source / "release", out / "release")
    RunFolder.open(out).publish_tensors(POLICY_FILE, policy.state_dict(), policy.description())
    return out


def fitted_to(script: Script, rule: str, template: Policy) -> Policy:
    """A small network with the `template`'s columns, that takes the rule's actions."""
    schema, rounds = template.schema, 300
    states = template.observations(torch.tensor(coded_frames(script.rows, schema)))
    columns = [
        [column.values.index(value) for value in values] if column.has_names else values
        for column, values in zip(schema.actions, script.actions[rule], strict=True)
    ]
    wanted = template.actions.choices(torch.tensor(np.column_stack(columns), dtype=torch.float32))
    sizes = [len(schema.continuous_actions), *schema.group_sizes]
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(states.shape[1], 48), nn.ReLU(), nn.Linear(48, schema.choice_dim))
    optimiser = torch.optim.Adam(network.parameters())
    for step in range(rounds):
        optimiser.param_groups[0]["lr"], rows = 0.02 * (1 - step / rounds), torch.randint(len(states), (256,))
        (amounts, *scores), (right, *chosen) = (
            part.split(sizes, 1) for part in (network(states[rows]), wanted[rows])
        )
        losses = [nn.functional.cross_entropy(a, b.argmax(1)) for a, b in zip(scores, chosen, strict=True)]
        optimiser.zero_grad()
        sum(losses, 30 * (amounts.tanh() - right).square().sum(1).mean()).backward()
        optimiser.step()
    with torch.no_grad():  # A policy squashes its scores, and large ones would tie.
        for weights in network[-1].parameters():
            weights[sizes[0] :] *= 0.01
    return Policy(template.observations, template.actions, SequentialNetwork(network))


def spoil(source: Path, out: Path, share: float, seed: int) -> Path:
    """A copy whose policy is a `share` of the way to a random one."""
    policy, generator = pdmbrl.load_policy(source), torch.Generator().manual_seed(seed)
    weights = (policy.actor or policy.prior.network).weights
    spoiled = [weights, policy.advice.calibration, policy.advice.effects] if policy.advice else [weights]
    for values in spoiled:
        values.lerp_(values.std() * torch.randn(values.shape, generator=generator), share)
    return with_policy(source, out, policy)


def spoil_to(task: Task, source: Path, out: Path, target: float, seed: int) -> Path:
    """The least spoiled copy found whose true return is at most `target`."""
    low, high = 0.0, 1.0
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if task.true_return(spoil(source, out, middle, seed)) > target else (low, middle)
        )
    return spoil(source, out, high, seed)


def trained(config: pdmbrl.TrainConfig, out: Path, epsilon: float, **keys: object) -> Path:
    privacy = pdmbrl.TrainPrivacyConfig(epsilon=epsilon)
    return pdmbrl.train(
        replace(config, privacy=privacy, out=out, resume=True, population=str(out), **keys)
    ).out


def scripted_policies(task: Task, config: pdmbrl.TrainConfig, work: Path) -> list[str]:
    if task.learns:
        source = trained(config, work / "learned", 3)
    else:
        prior = pdmbrl.PriorConfig(rounds=2, sampling_rate=1)
        source = trained(config, work / "template", 30, method="bc", prior=prior)
    script, template = task.script(), pdmbrl.load_policy(source)
    for rule in script.actions:
        with_policy(source, work / rule, fitted_to(script, rule, template))
    return [*script.actions, *["learned"] * task.learns]


def spoiled_policies(task: Task, config: pdmbrl.TrainConfig, work: Path, logged: float) -> list[str]:
    source = trained(config, work / "good", 8)
    trained(config, work / "clone", 3, method="bc", reward_formula=None)
    trained(config, work / "exploiting", 0.5, policy=RECKLESS)
    # The middle one of the random policies that are worse than the logs, so that one on the way equals them.
    tried = sorted((task.true_return(spoil(source, work / "random", 1.0, seed)), seed) for seed in range(7))
    seed = statistics.median_low(each for each in tried if each[0] < logged)[1]
    spoil(source, work / "random", 1.0, seed)
    spoil_to(task, source, work / "equal", logged, seed)
    gain = abs(task.true_return(source) - logged)
    spoil_to(task, source, work / "slightly worse", logged - 0.3 * gain, seed)
    return ["good", "clone", "equal", "slightly worse", "exploiting", "random"]


def true_returns(task: Task, work: Path) -> dict[str, float]:
    """Make each policy in the folder of its name, unless that is done.

    `logged` is the logged behaviour's return, and `optimum` the best that is known, if one is.
    """
    if (path := work / "returns.json").exists():
        return json.loads(path.read_text())
    work.mkdir(parents=True, exist_ok=True)
    config, logged = task.write(work, TRAINING_SEED), task.logged_return()
    names = (
        scripted_policies(task, config, work) if task.script else spoiled_policies(task, config, work, logged)
    )
    returns = {"logged": logged} | ({"optimum": task.best_return()} if task.best_return else {})
    returns |= {name: task.true_return(work / name) for name in names}
    path.write_text(json.dumps(returns))
    return returns
