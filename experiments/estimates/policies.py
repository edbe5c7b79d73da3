"""Policies of every quality for one task. The simulator only tunes how bad the spoiled ones are."""

import json
import shutil
import statistics
from dataclasses import replace
from pathlib import Path

import torch
from fields import Field

import pdmbrl
from pdmbrl.models.policy import POLICY_FILE
from pdmbrl.runs.folder import RunFolder

TRAINING_SEED = 300
# No penalty, no halting and no anchor, in a model that is coarse.
RECKLESS = pdmbrl.PolicyConfig(
    algorithm="ppo", updates=1600, penalty_weight=0, halt=0, anchor=0, model_noise=0, actor_learning_rate=3e-3
)


def spoil(source: Path, out: Path, share: float, seed: int) -> Path:
    """A copy whose policy is a `share` of the way to a random one."""
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(source / "release", out / "release")
    policy, generator = pdmbrl.load_policy(source), torch.Generator().manual_seed(seed)
    if policy.advice is not None:
        scores = policy.advice.scores
        is_spoiled = torch.rand(len(scores), 1, generator=generator) < share
        scores.copy_(torch.where(is_spoiled, 1000 * torch.rand(scores.shape, generator=generator), scores))
    else:
        weights = (policy.actor or policy.prior.network).weights
        weights.lerp_(weights.std() * torch.randn(weights.shape, generator=generator), share)
    RunFolder.open(out).publish_tensors(POLICY_FILE, policy.state_dict(), policy.description())
    return out


def spoil_to(field: Field, source: Path, out: Path, target: float, seed: int) -> Path:
    """The least spoiled copy found whose true return is at most `target`."""
    low, high = 0.0, 1.0
    for _ in range(7):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if field.true_return(spoil(source, out, middle, seed)) > target else (low, middle)
        )
    return spoil(source, out, high, seed)


def true_returns(field: Field, work: Path) -> dict[str, float]:
    """Make each policy in the folder of its name, unless that is done. `logged` is the logged behaviour's."""
    if (path := work / "returns.json").exists():
        return json.loads(path.read_text())
    work.mkdir(parents=True, exist_ok=True)
    data = field.log(TRAINING_SEED, work)
    for name, keys in (("good", ["privacy.epsilon=8"]), ("clone", ["privacy.epsilon=3", "method=bc"])):
        config = field.config(*keys, f"out={work / name}", "resume=true")
        pdmbrl.train(replace(config, reward_formula=None) if name == "clone" else config, data=data)
    coarse = field.config("privacy.epsilon=0.5", f"out={work / 'exploiting'}", "resume=true")
    pdmbrl.train(replace(coarse, policy=RECKLESS), data=data)
    logged, good = field.logged_return(), field.true_return(work / "good")
    # The middle one of the random policies that are worse than the logs, so that one on the way equals them.
    tried = sorted(
        (field.true_return(spoil(work / "good", work / "random", 1.0, seed)), seed) for seed in range(7)
    )
    seed = statistics.median_low(each for each in tried if each[0] < logged)[1]
    spoil(work / "good", work / "random", 1.0, seed)
    spoil_to(field, work / "good", work / "equal", logged, seed)
    spoil_to(field, work / "good", work / "slightly worse", logged - 0.3 * abs(good - logged), seed)
    names = ("clone", "equal", "slightly worse", "exploiting", "random")
    returns = {"logged": logged, "good": good} | {name: field.true_return(work / name) for name in names}
    path.write_text(json.dumps(returns))
    return returns
