"""A mistake in the settings gets one message, before anything is spent or written."""

from pathlib import Path

import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.config.train import ModelConfig, TrainConfig
from pdmbrl.pipeline.training import train
from tests.tiny_runs import run_train, train_tiny

MISTAKES = {
    "privacy.epsilon=0": "privacy.epsilon must be above 0",
    "privacy.epsilon=-1": "privacy.epsilon must be above 0",
    "privacy.epsilon=nan": "privacy.epsilon",
    "privacy.epsilon=1e300": "or inf for no noise",
    "env=none action_low=0 action_high=1e39": "action_high must be between",
    "model.clip_norm=1e38": "model.clip_norm=1e.38 is too extreme",
    "prior.learning_rate=1e30": "prior.learning_rate.*at most 10",
    "policy.exploration=1e-45": "policy.exploration.*at least 0.0001",
    "privacy.delta=1": "privacy.delta must be between 0 and 1",
    "privacy.epsilom=1": "epsilom",
    "privacy.accountant=gdp": "pld",
    "privacy.noise_multiplier=1": "method=primorl only",
    "method=primorl privacy.noise_multiplier=1 privacy.epsilon=3": "not both",
    "method=mopo model.hidden=[9000,9000]": "weights, and the limit is",
    "method=dqn": "primorl",
    "seed=-1": "seed must be 0 or more",
    "model.sampling_rate=1.5": "model.sampling_rate must be above 0 and at most 1",
    "model.hidden=[8,0]": "model.hidden must be",
    "model.members=0": "model.members must be",
    "model.clip_norm=inf": "model.clip_norm must be a finite number",
    "model.optimiser=natural model.local_epochs=1": "model.local_epochs=0",
    "prior.keep=0": "prior.keep must be",
    "policy.discount=1": "policy.discount must be between",
    "policy.anchor=-1": "policy.anchor must be 0 or more",
    "method=bc stage=model": "Leave out stage",
    "method=bc reward=somewhere": "Leave out reward",
    "method=mopo model.clip_norm=1": "no model.clip_norm",
    "method=mopo policy.algorithm=ppo": "method=private only",
    "method=primorl prior.keep=0.5": "has no prior.keep",
    "method=primorl policy.anchor=1": "Leave out policy.anchor",
    "action_low=-1": "Give both",
    "action_low=-1 action_high=1": "bounds of its own",
    "env=none action_low=1 action_high=-1": "below action_high",
    "env=none action_low=[0,0] action_high=1": "actions of 1 values",
    "env=MountainCarContinuous-v0": "MountainCarContinuous-v0",
    "env=NoSuchTask-v0": "NoSuchTask-v0",
    "from=nowhere": "nowhere",
    "reward=nowhere": "nowhere",
    "from=RUN stage=model": "stage=model trains no policy",
    "from=RUN model.members=2": "cannot change",
    "from=RUN privacy.epsilon=2": "guarantee is fixed",
    "from=RUN method=mopo": "Leave out method",
    "from=RUN env=none": "Leave out env",
    "from=RUN horizon=5": "horizon already",
}


@pytest.mark.parametrize(("settings", "message"), MISTAKES.items())
def test_nothing_is_spent_or_written(
    tmp_path: Path, pdmbrl_home: Path, tiny_run: Path, settings: str, message: str
) -> None:
    arguments = [argument.replace("RUN", str(tiny_run)) for argument in settings.split()]
    with pytest.raises(UserError, match=message):
        run_train(tmp_path / "run", "dataset=demo-5", *arguments)
    assert not list(tmp_path.iterdir())
    assert not list(pdmbrl_home.iterdir())


def diverging(network: str) -> list[str]:
    return [f"{network}.{setting}" for setting in ("optimiser=sgd", "learning_rate=10", "clip_norm=1e6")]


@pytest.mark.parametrize("network", ["model", "prior"])
def test_a_network_that_diverges_is_explained_and_not_released(tmp_path: Path, network: str) -> None:
    with pytest.raises(UserError, match="Lower its learning_rate"):
        train_tiny(tmp_path, *diverging(network))
    assert not list(tmp_path.glob("release/*.safetensors"))


def test_rounds_that_diverged_are_not_drawn_again(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(UserError, match="diverged") as first:
        train_tiny(tmp_path, *diverging("prior"))
    monkeypatch.setattr("pdmbrl.privacy.fedavg.FedAvg.noised_sum", None)
    with pytest.raises(UserError) as second:
        train_tiny(tmp_path, *diverging("prior"), "resume=true")
    assert str(second.value) == str(first.value)


def test_the_function_checks_what_the_command_line_would(tmp_path: Path) -> None:
    with pytest.raises(UserError, match=r"model\.loss=l1 is not known"):
        train(TrainConfig(out=str(tmp_path / "run"), model=ModelConfig(loss="l1")))
    with pytest.raises(UserError, match="needs the run's folder"):
        train(TrainConfig(resume=True))


def test_a_release_that_would_not_open_again_is_refused_first(tmp_path: Path, pdmbrl_home: Path) -> None:
    def never(observations, *_):
        return observations[:, 0] > 2

    never.__name__ = "rings\a"
    with pytest.raises(UserError, match="could not be opened again"):
        train(TrainConfig(dataset="demo-50", out=str(tmp_path / "run")), termination_fn=never)
    assert not list(pdmbrl_home.rglob("*.json"))
