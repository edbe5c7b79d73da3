"""Settings of `pdmbrl train`. A setting left at None is chosen by the method, from public quantities."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class PrivacyConfig:
    epsilon: float = 1.0
    """The most that the run may spend. inf turns the noise off."""
    delta: float = 1e-5
    """The delta of the guarantee. Keep it well under one over the number of units."""
    accountant: Literal["pld", "rdp"] = "pld"
    """pld (tighter) or rdp."""
    noise_seed: int | None = None
    """Makes the noise repeatable, for experiments, and marks the release as not private."""


@dataclass(frozen=True, kw_only=True)
class TrainPrivacyConfig(PrivacyConfig):
    noise_multiplier: float | None = None
    """method=primorl only: the dynamics' z, in place of epsilon, which then follows from it."""


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    share: float | None = None
    """This network's part of the budget, relative to the other mechanisms', in 1/sigma^2."""
    hidden: tuple[int, ...] | None = None
    """Widths of the hidden layers, such as [64,64]."""
    rounds: int | None = None
    """Rounds of DP-FedAvg, T."""
    sampling_rate: float | None = None
    """The chance q that a unit takes part in a round."""
    batch_size: int | None = None
    """Steps drawn from a sampled unit for its gradient; with local epochs, the local batch size."""
    local_epochs: int | None = None
    """Epochs of local SGD for a sampled unit. 0 takes one gradient."""
    local_learning_rate: float | None = None
    """The rate of local SGD."""
    optimiser: Literal["natural", "adam", "sgd"] | None = None
    """The server's optimiser. natural clips, noises and steps in whitened coordinates."""
    learning_rate: float | None = None
    """The server's learning rate."""
    decay: bool | None = None
    """Whether that rate falls linearly to zero."""
    weight_decay: float | None = None
    """Decoupled weight decay on the server."""
    clipping: Literal["flat", "per_layer"] | None = None
    """Bound each member as a whole, or each of its layers."""
    clip_norm: float | None = None
    """The bound C on a unit's update."""
    normalise: bool | None = None
    """Scale every update to the bound, small ones too, so that clip_norm needs no tuning."""


@dataclass(frozen=True, kw_only=True)
class ModelConfig(NetworkConfig):
    members: int | None = None
    """Networks trained side by side, which share the clip norm."""
    snapshots: int | None = None
    """Late states of each that are kept. The ensemble has members times snapshots networks."""
    loss: Literal["huber", "likelihood"] | None = None
    """Huber loss with variances learned on the side, or the Gaussian likelihood."""


@dataclass(frozen=True, kw_only=True)
class PriorConfig(NetworkConfig):
    keep: float | None = None
    """Clone only this share of the episodes, those with the highest returns, by a private quantile."""


@dataclass(frozen=True, kw_only=True)
class PolicyConfig:
    algorithm: Literal["sac", "ppo"] | None = None
    """sac learns from scratch; ppo is better at a small correction to the behaviour prior."""
    updates: int | None = None
    """Gradient steps."""
    hidden: tuple[int, ...] | None = None
    """Widths of the actor's and the critics' hidden layers."""
    batch_size: int | None = None
    """Rows in a batch."""
    actor_learning_rate: float | None = None
    """Adam's rate for the actor."""
    critic_learning_rate: float | None = None
    """Adam's rate for the critics and the temperature."""
    discount: float | None = None
    """The discount, gamma."""
    target_rate: float | None = None
    """sac: how fast the target critics follow, tau."""
    return_steps: int | None = None
    """sac: model steps summed before a critic's target bootstraps."""
    temperature: float | None = None
    """sac: the first value of the tuned temperature."""
    penalty: Literal["pairwise", "covariance", "sigma", "deviation"] | None = None
    """The measure of the model's uncertainty that is taken off the reward."""
    penalty_weight: float | None = None
    """Its weight, lambda."""
    penalty_units: Literal["standardised", "task", "relative"] | None = None
    """Uncertainty and reward in the data's spreads or the task's units; relative: over the prior's."""
    anchor: float | None = None
    """The weight beta of the squared distance from the behaviour prior. 0 learns without the prior."""
    reach: float | None = None
    """With an anchor, the furthest that an action may be from the prior's, in half-ranges."""
    exploration: float | None = None
    """ppo: the deviation of the noise on actions, in half-ranges."""
    halt: float | None = None
    """End a rollout, as a failure, at this many times the prior's usual uncertainty. 0 never does."""
    ceiling: float | None = None
    """Credit no step with more than this many spreads above the data's mean reward. inf sets no ceiling."""
    model_noise: float | None = None
    """Add noise of this many of the model's deviations to each of its steps, to make the policy robust."""
    sampling: Literal["mean", "member"] | None = None
    """Step with the ensemble's mean, or draw from a random member's Gaussian."""
    rollout_length: int | None = None
    """Steps after which an episode in the model starts afresh."""
    rollouts: int | None = None
    """Episodes that run in the model side by side."""
    rollout_steps: int | None = None
    """Steps that they take between rounds of updates."""
    buffer_size: int | None = None
    """sac: model transitions kept."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    dataset: str | None = None
    """A file, a Minari folder or id, or a D4RL name. Left out, the built-in Pendulum demo."""
    env: str | None = None
    """A Gymnasium id. Left out, the one that the data names, if any; `none` trains with no simulator."""
    method: Literal["private", "primorl", "mopo", "bc"] = "private"
    """private (the best recipe), primorl (the paper's), mopo (NOT private) or bc (private cloning)."""
    out: str | None = None
    """The run's folder. Left out, the first free one of runs/1, runs/2, ..."""
    seed: int = 0
    """Fixes initial weights and policy learning. It is published, and does not fix the noise."""
    stage: Literal["model", "policy"] = "policy"
    """`model` stops once the world model is released."""
    from_run: str | None = None
    """A run whose world model to reuse. That costs no epsilon, and needs no dataset."""
    reward: str | None = None
    """A `pdmbrl reward` run, whose learned reward replaces the model's."""
    resume: bool = False
    """Continue the run in `out`, with its saved settings."""
    columns: dict[str, str] | None = None
    """For tables: which column plays which role, such as columns.episode=trip_id."""
    encoding: str | None = None
    """The encoding of a text file, such as cp1251, where the file leaves it open."""
    date_format: str | None = None
    """How a table spells its times, such as %d/%m/%Y, where the file leaves it open."""
    action_low: float | tuple[float, ...] | None = None
    """With no env: the lower action bound, one number or one for each dimension. It is published."""
    action_high: float | tuple[float, ...] | None = None
    """With no env: the upper action bound."""
    horizon: int | None = None
    """The length of an episode. Left out, the environment's, or else a private estimate."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to compute."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of matrix products. auto takes bfloat16 where the hardware has it."""
    task_size: Literal["auto", "small", "large"] = "auto"
    """Which recipe to use. small learns a policy from scratch by SAC, and large learns a correction to the
    cloned behaviour. auto is small up to 10 observation and action values together."""
    privacy: TrainPrivacyConfig = TrainPrivacyConfig()
    model: ModelConfig = ModelConfig()
    prior: PriorConfig = PriorConfig()
    policy: PolicyConfig = PolicyConfig()
