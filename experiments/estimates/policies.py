"""Policies of every quality for one task, each in a folder of its own."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

import pdmbrl
from experiments.benchmark.simulator import Simulator
from experiments.estimates.scripted import Script, script_of
from experiments.estimates.tasks import Truth, WithCohorts, truth
from pdmbrl.models.policy import POLICY_FILE, Policy
from pdmbrl.models.predicting import coded_frames
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.runs.folder import RunFolder

TRAINING_SEED = 300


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


def trained(config: pdmbrl.TrainConfig, out: Path, epsilon: float, **keys: object) -> Path:
    privacy = pdmbrl.TrainPrivacyConfig(epsilon=epsilon)
    return pdmbrl.train(
        replace(config, privacy=privacy, out=out, resume=True, population=str(out), **keys)
    ).out


def truths(task: Simulator, work: Path) -> dict[str, Truth]:
    """Make each policy in the folder of its name, unless that is done.

    `logged` is the logged behaviour, and `reference` the task's strong policy. A named task also gets a
    `learned` one, and all its policies share that run's world model. Those of a random task have none.
    """
    if (path := work / "truths.json").exists():
        return json.loads(path.read_text())
    work.mkdir(parents=True, exist_ok=True)
    config, script = pdmbrl.TrainConfig(**task.write(work, TRAINING_SEED)), script_of(task)
    if is_random := isinstance(task, WithCohorts):
        prior = pdmbrl.PriorConfig(rounds=2, sampling_rate=1)
        source = trained(config, work / "template", 30, method="bc", prior=prior)
    else:
        source = trained(config, work / "learned", 3)
    template = pdmbrl.load_policy(source)
    for rule in script.actions:
        with_policy(source, work / rule, fitted_to(script, rule, template))
    found = {"logged": truth(task, task.logged(0)), "reference": truth(task, task.reference)}
    for name in [*script.actions, *["learned"] * (not is_random)]:
        found[name] = truth(task, task.acting(pdmbrl.load_policy(work / name)))
    path.write_text(json.dumps(found))
    return found
