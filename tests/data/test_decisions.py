"""One row a person is one decision."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import pdmbrl
from pdmbrl import UserError, load_trajectories


def trial(people=300, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"obs_age": rng.integers(20, 80, people), "obs_frail": 1 * (rng.random(people) < 0.1)}
    return pd.DataFrame(columns | {"action": rng.integers(2, size=people), "reward": rng.random(people)})


@pytest.mark.parametrize("observed", [True, False])
@pytest.mark.parametrize("marks", [(), ("id",), ("patient_id",), ("episode",), ("done",), ("step",)])
@pytest.mark.parametrize("form", [lambda table: table, lambda table: table.to_dict("list")])
def test_each_row_is_a_terminated_episode(form, marks, observed):
    table = trial().assign(**{name: {"done": 1, "step": 0}.get(name, np.arange(300)) for name in marks})
    data = load_trajectories(form(table if observed else table.drop(columns=["obs_age", "obs_frail"])))
    assert (data.episodes, data.terminated.sum(), data.observation_dim) == (300, 300, 1 + observed)
    np.testing.assert_array_equal(data.rewards, table.reward.astype(np.float32))


def test_independent_rows_are_never_taken_for_trajectories_or_environments():
    for seed in range(20):
        traits = np.random.default_rng(seed).geometric([0.8, 0.85, 0.35, 0.45], (2500, 4))
        log = {"obs": traits, "action": np.ones(2500)}
        assert (
            load_trajectories(log).episodes
            == load_trajectories(log | {"done": log["action"]}).episodes
            == 2500
        )


def with_age(ages):
    return trial().assign(obs_age=ages)


AGES = trial().obs_age.to_numpy()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (with_age(AGES[:150].repeat(2)), "depend on the row before"),
        (with_age(np.tile(AGES[:150], 2)), "150 rows before"),
        (trial().assign(session=np.random.default_rng(1).integers(90, size=300)), "same 'session'"),
        (trial(30), "too short"),
    ],
)
def test_rows_that_may_belong_together_need_the_key(table, cause):
    with pytest.raises(UserError, match=rf"{cause}.*columns\.episode_length=1"):
        load_trajectories(table)
    assert load_trajectories(table, {"episode_length": 1}).terminated.all()


def test_one_longer_episode_does_not_decide_whether_the_others_terminate():
    table = trial().assign(episode=np.arange(300).clip(max=298))
    with pytest.raises(UserError, match=r"nearly every episode.*columns\.terminated=none"):
        load_trajectories(table)
    assert not load_trajectories(table, {"terminated": "none"}).terminated.any()


def test_a_missing_reward_is_not_taken_for_a_dummy_row():
    with pytest.raises(UserError, match=r"'reward', row 1 .*is empty"):
        load_trajectories(trial().assign(reward=lambda rows: rows.reward.where(rows.index > 200)))


def test_observations_are_not_lost_in_silence():
    table = trial().rename(columns={"obs_age": "age", "obs_frail": "frail"})
    with pytest.raises(UserError, match=r"columns\.obs=NAME.*columns\.obs=none"):
        load_trajectories(table)
    assert not load_trajectories(table, {"obs": "none"}).observations.any()
    with pytest.raises(UserError, match="episodes of several steps"):
        load_trajectories(table[["action", "reward"]].assign(episode=np.arange(300) // 3))


@pytest.mark.parametrize("method", ["private", "bc"])
def test_a_trial_without_observations_gives_a_policy(method, tmp_path):
    drug = np.random.default_rng(0).random(2000) < (0.9 if method == "bc" else 0.4)
    pd.DataFrame({"action": np.where(drug, "drug", "placebo"), "reward": drug * 1}).to_csv(
        path := tmp_path / "trial.csv", index=False
    )
    few = {"model": {"rounds": 5}, "start": {"rounds": 5}} if method != "bc" else {}
    config = pdmbrl.TrainConfig(
        dataset=str(path),
        out=str(tmp_path / "run"),
        method=method,
        action_values={"action": ["placebo", "drug"]},
        prior={"rounds": 40},
        privacy={"epsilon": 8, "noise_seed": 0},
        **few,
    )
    run = pdmbrl.train(config).out
    pdmbrl.export_policy(pdmbrl.ExportConfig(str(run), out=(exported := str(tmp_path / "policy.onnx"))))
    inputs = {"no_observation": np.zeros(2, np.float32)}
    assert np.ravel(onnxruntime.InferenceSession(exported).run(None, inputs)[0]).tolist() == ["drug"] * 2
    assert np.ravel(pdmbrl.load_policy(run).predict({})[0]).tolist() == ["drug"]
