"""Mistakes in the settings of `train` that can be told without the data or the method."""

from collections.abc import Iterator

from pdmbrl.common.errors import UserError
from pdmbrl.config.train import ModelConfig, PriorConfig, PublicConfig, StartConfig, TrainConfig


def check_settings(config: TrainConfig) -> None:
    TrainConfig.require(config)
    for broken, message in _conflicts(config):
        if broken:
            raise UserError(message)


def _conflicts(config: TrainConfig) -> Iterator[tuple[bool, str]]:
    privacy = config.privacy
    yield config.resume and not config.out, "resume=true needs the run's folder. Add out=FOLDER."
    yield (
        (config.action_low is None) != (config.action_high is None),
        "Give both action_low and action_high, or neither.",
    )
    yield (
        privacy.noise_multiplier is not None and privacy.epsilon != type(privacy)().epsilon,
        "Give privacy.noise_multiplier or privacy.epsilon, not both: each follows from the other.",
    )
    yield (
        config.stage == "model" and (config.from_run is not None or config.reward is not None),
        "stage=model trains no policy, so it has no use for from or reward. Leave one of them out.",
    )
    yield (
        config.from_run is not None and (config.model != ModelConfig() or config.prior != PriorConfig()),
        "from reuses a finished world model, so model.* and prior.* cannot change. Leave them out.",
    )
    yield (
        config.from_run is not None and config.start != StartConfig(),
        "from reuses a finished world model, so start.* cannot change. Leave it out.",
    )
    yield (
        config.from_run is not None
        and any((config.action_values, config.categories, config.periods, config.history)),
        "from reuses a finished world model, whose columns are settled. Leave out action_values, categories, "
        "periods and history.",
    )
    yield (
        config.reward is not None and config.reward_formula is not None,
        "reward and reward_formula both take the place of the model's reward. Leave one of them out.",
    )
    yield (
        config.estimate and config.from_run is not None,
        "from reads no data, so it can set none aside. Leave out estimate, and run `pdmbrl estimate` "
        "afterwards.",
    )
    yield (
        config.estimate and privacy.noise_multiplier is not None,
        "estimate=true needs an epsilon to share. Give privacy.epsilon in place of privacy.noise_multiplier.",
    )
    yield (
        config.estimate_share != TrainConfig.estimate_share and not config.estimate,
        "estimate_share has no effect without an estimate. Add estimate=true.",
    )
    public = config.public
    yield (
        config.from_run is not None and public != PublicConfig(),
        "from reuses a finished world model, so it is too late to pre-train it. Leave out public.*.",
    )
    yield public.steps is not None and public.env is None, "public.steps needs a simulator. Add public.env."
    yield (
        public.columns is not None and public.dataset is None,
        "public.columns describes public logs. Add public.dataset.",
    )
    yield (
        public.updates is not None and not public.is_given,
        "public.updates needs something to pre-train on. Add public.env or public.dataset.",
    )
    yield (
        config.plan or privacy.units is not None,
        "privacy.units and plan=true only show the plan of a training run, since a run counts its own units. "
        "Use them together in `pdmbrl train plan=true`, or leave them out.",
    )
