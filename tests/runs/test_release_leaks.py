"""Nothing of the data or of this machine may stand in what a run lets out."""

import getpass
import json
import re
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

from pdmbrl.data.trajectories.fingerprint import fingerprint
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.runs.folder import RunFolder
from tests.tiny_runs import TINY_MODEL, TINY_POLICY, TINY_PRIOR, run_train

MARKER = 7654.3125
EPISODES, LENGTH = 137, 7


def planted_dataset(path: Path) -> Path:
    rng, steps = np.random.default_rng(0), EPISODES * LENGTH
    observations, rewards = rng.normal(size=(steps, 3)), rng.normal(size=steps)
    observations[:LENGTH] = rewards[:LENGTH] = MARKER
    ends = {"terminals": np.zeros(steps), "timeouts": np.arange(steps) % LENGTH == LENGTH - 1}
    np.savez(path, observations=observations, actions=rng.uniform(-1, 1, (steps, 1)), rewards=rewards, **ends)
    return path


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def stated_values(release: Path) -> list[Any]:
    """Every name and value in the JSON files and in the headers of the weights."""
    documents = [json.loads(path.read_text()) for path in release.glob("*.json")]
    for path in release.glob("*.safetensors"):
        with safe_open(path, "np") as file:
            documents += map(json.loads, file.metadata().values())
    return list(leaves(documents))


def holds_marker(folder: Path) -> bool:
    forms = [np.float32(MARKER).tobytes(), np.float64(MARKER).tobytes(), b"7654.3"]
    return any(form in path.read_bytes() for path in folder.rglob("*") if path.is_file() for form in forms)


@pytest.mark.parametrize(
    "settings",
    [
        ("env=Pendulum-v1", *TINY_MODEL, *TINY_PRIOR, *TINY_POLICY),
        ("action_low=-1", "action_high=1", *TINY_MODEL, *TINY_PRIOR, *TINY_POLICY),
        ("env=Pendulum-v1", "method=primorl", *TINY_MODEL, *TINY_POLICY),
        ("env=Pendulum-v1", "method=bc", *TINY_PRIOR),
    ],
    ids=["private", "no simulator", "primorl", "bc"],
)
def test_a_private_run_lets_nothing_out(tmp_path: Path, settings: tuple[str, ...]) -> None:
    (tmp_path / "data").mkdir()
    dataset = planted_dataset(tmp_path / "data" / "ward-nine.npz")
    assert holds_marker(dataset.parent)
    folder = RunFolder.open(
        run_train(tmp_path / "run", f"dataset={dataset}", "privacy.noise_seed=3", *settings).out
    )

    assert not holds_marker(folder.release)
    assert not holds_marker(folder.tensorboard)
    for path in folder.release.glob("*.safetensors"):
        # Nor a scale that follows the marker, as the exact deviation of a column (650) would.
        assert max(tensor.abs().max() for tensor in folder.read_tensors(path.name)[0].values()) < 200

    values = stated_values(folder.release)
    numbers = {value for value in values if isinstance(value, int | float)}
    assert not numbers & {EPISODES, EPISODES * LENGTH, EPISODES * (LENGTH - 1)}
    assert not any(abs(number - time.time()) < 1e6 for number in numbers)
    text = "\n".join([*map(str, values), (folder.release / "statement.txt").read_text()])
    for secret in (tmp_path.name, dataset.stem, folder.run_id, fingerprint(load_trajectories(dataset))[:16]):
        assert secret not in text
    assert not re.search(r"(^|\s)/\w|\d{4}-\d\d-\d\d|\d\d:\d\d", text)
    assert not {socket.gethostname(), getpass.getuser()} - {"user"} & set(values)
    with Image.open(folder.release / "learning_curve.png") as picture:
        assert set(picture.info) <= {"dpi"}
