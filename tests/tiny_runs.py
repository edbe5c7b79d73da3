"""Settings with which a whole training run takes a fraction of a second, and learns nothing."""

from pathlib import Path

from pdmbrl.cli.settings import build_config, parse_arguments
from pdmbrl.cli.train import COMMAND
from pdmbrl.pipeline.training import TrainResult, train

TINY_POLICY = ("policy.updates=20", "policy.hidden=[8]", "policy.batch_size=16", "policy.rollouts=8")
TINY_MODEL = ("model.rounds=10", "model.hidden=[8]", "model.members=2")
TINY_PRIOR = ("prior.rounds=5", "prior.hidden=[8]")
# Without sampling, the noise is calibrated in closed form.
UNSAMPLED = ("model.sampling_rate=1", "prior.sampling_rate=1", "model.batch_size=4", "prior.batch_size=4")
TINY_SIZES = (*TINY_MODEL, *TINY_PRIOR, *UNSAMPLED, *TINY_POLICY)
TINY = ("dataset=demo-50", "privacy.epsilon=8", *TINY_SIZES)


def run_train(out: Path, *arguments: str) -> TrainResult:
    return train(build_config(COMMAND, parse_arguments([*arguments, f"out={out}"])))


def train_tiny(out: Path, *arguments: str) -> TrainResult:
    return run_train(out, *TINY, *arguments)
