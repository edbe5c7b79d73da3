"""Settings made in Python are converted, or refused with their key, as on the command line."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest

import pdmbrl
from pdmbrl import (
    AlignConfig,
    EvaluateConfig,
    ModelConfig,
    PolicyConfig,
    PrivacyConfig,
    QueriesConfig,
    RewardConfig,
    RewardPrivacy,
    TrainConfig,
    TrainPrivacyConfig,
)
from pdmbrl.cli.keys import keys_of
from pdmbrl.cli.registry import SUMMARIES, load_command
from pdmbrl.common.errors import UserError

REQUIRED = {
    "align": {"reward": "r", "model": "m", "prompts": "p"},
    "budget": {"sampling_rate": 0.5, "rounds": 3, "epsilon": 1},
    "collect": {"env": "e", "out": "o"},
    "compare": {"runs": "r"},
    "score": {"reward": "r", "response": "x"},
    **{name: {"run": "r"} for name in ("evaluate", "export", "queries", "estimate", "report", "explain")},
    "synthesize": {"run": "r", "out": "o"},
}


def with_setting(command, key, value):
    group, _, field = ("from_run" if key == "from" else key).rpartition(".")
    setting = {group: {field: value}} if group else {field: value}
    return load_command(command).config_class(**REQUIRED.get(command, {}) | setting)


@pytest.mark.parametrize("command", SUMMARIES)
@pytest.mark.parametrize("value", [object(), math.nan, [[None]], np.zeros((2, 2)), 10**5000], ids=type)
def test_every_key_refuses_nonsense_by_name(command, value):
    for key in keys_of(load_command(command).config_class):
        if isinstance(value, int) and key in ("privacy.noise_seed", "text.layer"):
            continue  # Any seed is hashed, and the encoder knows its layers.
        if isinstance(value, float) and (command, key) in (("estimate", "outcomes"), ("estimate", "by")):
            continue  # A number may be a column's name.
        with pytest.raises(UserError) as refusal:
            with_setting(command, key, value)
        assert key in str(refusal.value)
        assert len(str(refusal.value)) < 300


def test_values_become_pythons_own():
    config = TrainConfig(
        dataset=Path("logs\udce9.csv"),
        seed=np.int64(3),
        resume=np.True_,
        action_low=np.array([-1, -2]),
        action_high=np.float32(2),
        columns={"obs": ("x", "y"), "episode_length": np.int32(5)},
        privacy={"epsilon": 3},
        model=ModelConfig(hidden=[np.int64(8), 4.0], rounds=1e3),
    )
    expected = {
        "dataset": "logs\udce9.csv",
        "seed": 3,
        "resume": True,
        "action_low": (-1.0, -2.0),
        "action_high": 2.0,
        "columns": {"obs": ["x", "y"], "episode_length": "5"},
        "privacy": TrainPrivacyConfig(epsilon=3.0),
        "model": ModelConfig(hidden=(8, 4), rounds=1000),
    }
    assert repr({key: getattr(config, key) for key in expected}) == repr(expected)
    assert TrainConfig(**dataclasses.asdict(config)) == config
    assert EvaluateConfig(Path("run")).run == Path("run")
    assert RewardConfig(labels=(1, 2, 0), hidden=(4,)).labels == ["1", "2", "0"]


def test_one_privacy_group_stands_for_another_unless_a_key_would_be_lost():
    assert RewardConfig(privacy=PrivacyConfig()).privacy == RewardPrivacy(1.0)
    assert RewardConfig(privacy=TrainPrivacyConfig(epsilon=2)).privacy == RewardPrivacy(2.0)
    with pytest.raises(UserError, match=r"privacy\.noise_multiplier"):
        RewardConfig(privacy=TrainPrivacyConfig(noise_multiplier=2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"privacy": 3}, "`privacy` must be a TrainPrivacyConfig"),
        ({"privacy": {"eps": 3}}, "Unknown key `privacy.eps`"),
        ({"model": PolicyConfig(updates=3)}, "Unknown key `model.updates`"),
        ({"privacy": {"epsilon": True}}, "`privacy.epsilon` must be a number"),
        ({"model": {"hidden": 64}}, "`model.hidden` must be a list"),
        ({"policy": {"ceiling": -math.inf}}, "policy.ceiling must be between"),
        ({"seed": 1.5}, "`seed` must be a whole number"),
    ],
)
def test_replace_checks_too(settings, message):
    with pytest.raises(UserError, match=message):
        dataclasses.replace(TrainConfig(), **settings)


def test_the_largest_real_settings_are_within_the_limits():
    model = ModelConfig(members=7, hidden=(1024,) * 8, rounds=100_000, batch_size=4096)
    policy = PolicyConfig(
        updates=3_000_000, rollouts=100_000, rollout_steps=50, buffer_size=10**7, ceiling=math.inf
    )
    assert TrainConfig(model=model, policy=policy, horizon=100_000).policy.updates == 3_000_000


@pytest.mark.parametrize(
    ("group", "settings"),
    [
        (ModelConfig, {"hidden": [10**6]}),
        (ModelConfig, {"hidden": [8] * 1000}),
        (ModelConfig, {"hidden": range(1, 10**12)}),
        (ModelConfig, {"hidden": [16_000, 16_000, 16_000]}),
        (ModelConfig, {"members": 10**6}),
        (ModelConfig, {"rounds": 10**12}),
        (ModelConfig, {"members": 200, "snapshots": 200}),
        (ModelConfig, {"members": 100, "hidden": [4096] * 4}),
        (PolicyConfig, {"batch_size": 10**6, "hidden": [4096]}),
        (PolicyConfig, {"rollouts": 10**6, "rollout_steps": 10**6}),
        (RewardConfig, {"hidden": [16_000] * 8, "model": "mlp"}),
        (QueriesConfig, {"pairs": 10**6, "lead_in": 10**6, "run": "r"}),
        (QueriesConfig, {"users": 10**7, "run": "r"}),
        (AlignConfig, {"samples": 5000, "prompts_per_step": 5000, **REQUIRED["align"]}),
    ],
)
def test_sizes_and_their_products_have_limits(group, settings):
    with pytest.raises(UserError, match=f"{next(iter(settings))}.*limit"):
        group(**settings)


def test_every_group_is_public():
    owners = {key.owner for name in SUMMARIES for key in keys_of(load_command(name).config_class).values()}
    assert {getattr(pdmbrl, owner.__name__) for owner in owners} == owners
