"""What a training run says of its epsilon and its unit is what it did."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.tiny_runs import TINY_MODEL, TINY_POLICY, TINY_SIZES

TRIPS = (
    "dataset=trips.csv",
    "action_low=0",
    "action_high=1",
    "horizon=4",
    "privacy.epsilon=8",
    "stage=model",
)


def released(run: str, name: str) -> dict:
    return json.loads(Path(run, "release", name).read_text())


@pytest.mark.parametrize(
    "settings",
    [("method=mopo",), ("method=primorl", "privacy.noise_multiplier=2", "model.sampling_rate=1")],
)
def test_the_published_epsilon_is_the_guarantees_and_reuse_keeps_it(settings, cli, cli_error) -> None:
    epsilon = cli("train", "dataset=demo-50", *TINY_MODEL, *settings, "stage=model", "out=a")["epsilon"]
    assert released("a", "config.json")["privacy"]["epsilon"] == epsilon != 1
    assert "guarantee is fixed" in cli_error("train", "from=a", "privacy.epsilon=1", "out=b")
    assert "Leave out method" in cli_error("train", "from=a", "method=private", "out=b")
    for keys in (("from=a", *TINY_POLICY, *settings[:2]), ("resume=true",)):
        assert cli("train", *keys, "out=b")["epsilon"] == epsilon


def test_reuse_takes_the_models_own_epsilon_and_refuses_the_default(tiny_run, cli, cli_error) -> None:
    reuse = ("train", f"from={tiny_run}", *TINY_POLICY, "out=a")
    assert "guarantee is fixed" in cli_error(*reuse, "privacy.epsilon=1")
    assert cli(*reuse, "privacy.epsilon=8", "privacy.delta=1e-5")["epsilon"] == 8


def test_runs_that_group_the_records_differently_have_no_total(cli, cli_error) -> None:
    values = np.random.default_rng(0).random((80, 2))
    rows = (f"{n // 4},{n // 16},{n // 4 % 4},{x},{u},1\n" for n, (x, u) in enumerate(values))
    Path("trips.csv").write_text("episode,driver,car,obs_0,action_0,reward\n" + "".join(rows))
    cli("train", *TRIPS, *TINY_SIZES, "columns.user=driver", "out=a")
    assert "details" not in released("a", "privacy.json")
    assert cli("ledger", "run=a", "cap=100")["epsilon"] == 8
    by_car = ("train", *TRIPS, *TINY_SIZES, "columns.user=car", "out=b")
    assert "different ways" in cli_error(*by_car)
    cli("ledger", "run=a", "cap=inf")
    cli(*by_car)
    total = cli("ledger", "run=a")
    assert (total["epsilon"], total["unit"]) == ("inf", None)


def test_inferred_episode_ends_are_stated_in_the_release(cli) -> None:
    observations, actions = np.random.default_rng(0).random((2, 80, 1))
    np.savez("log.npz", observations=observations, actions=actions)
    cli("train", *TRIPS, *TINY_SIZES, "dataset=log.npz", "columns.episode_length=4", "out=a")
    (caveat,) = released("a", "privacy.json")["details"]["caveats"]
    assert "were inferred" in caveat
    assert caveat in " ".join(Path("a/release/statement.txt").read_text().split())
