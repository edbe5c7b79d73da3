"""One record must not change how the others are read."""

import json

import numpy as np
import pytest

from pdmbrl.common.errors import UserError
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.trajectories.fingerprint import partitions
from pdmbrl.data.trajectories.load import load_trajectories
from tests.data.made import write_npz


def vote(suffix: str, item: str) -> str:
    row = {"item_a": item, "item_b": "tea", "label": 1}
    return f"{item},tea,1\n" if suffix == "csv" else json.dumps(row, ensure_ascii=False) + "\n"


def steps(count: int, **fields) -> dict:
    rng = np.random.default_rng(0)
    return {"observations": rng.random((count, 3)), "actions": rng.random((count, 1)), **fields}


@pytest.mark.parametrize(("suffix", "header"), [("csv", "item_a,item_b,label\n"), ("jsonl", "\n")])
def test_a_stray_byte_does_not_respell_other_records(suffix, header, tmp_path) -> None:
    path, text = tmp_path / f"votes.{suffix}", header + vote(suffix, "café") * 3
    for encoding in ("utf-8", "cp1252"):
        path.write_bytes(text.encode(encoding))
        assert set(load_preferences(RewardConfig(str(path), encoding=encoding)).items_a) == {"café"}
    path.write_bytes(text.encode() + vote(suffix, "thé").encode("cp1252"))
    with pytest.raises(UserError, match="encoding=cp1252"):
        load_preferences(RewardConfig(str(path)))


@pytest.mark.parametrize("users", [["Ann", "ann"], ["7", "07"]])
def test_every_reader_refuses_a_user_who_is_spelt_two_ways(users, tmp_path) -> None:
    (tmp_path / "votes.csv").write_text("a_0,b_0,label,user\n" + "".join(f"1,2,1,{u}\n" for u in users))
    with pytest.raises(UserError, match="spell them alike"):
        load_preferences(RewardConfig(str(tmp_path / "votes.csv")))
    with pytest.raises(UserError, match="spell them alike"):
        load_trajectories(write_npz(tmp_path / "log.npz", steps(2, episode=[0, 1], user=users)))


def test_a_termination_does_not_pass_for_recorded_time_outs(tmp_path) -> None:
    arrays = steps(650, terminals=np.arange(650) == 49, timeouts=np.zeros(650))
    path = write_npz(tmp_path / "log.npz", arrays)
    with pytest.raises(UserError, match=r"outlast the 200 steps .* columns\.episode_length"):
        load_trajectories(path, env="Pendulum-v1")
    data = load_trajectories(path, {"episode_length": "200"}, env="Pendulum-v1")
    assert data.lengths.tolist() == [50, 200, 200, 200]


def test_one_time_out_does_not_change_how_terminated_episodes_are_cut(tmp_path) -> None:
    rows = np.arange(80)
    arrays = steps(80, terminals=np.isin(rows, [19, 39, 59]), timeouts=rows == 79)
    arrays["next_observations"] = np.roll(arrays["observations"], -1, 0)
    arrays["next_observations"][[5, 25]] += 1  # As where a logger dropped rows.
    without = {name: values[:60] for name, values in arrays.items()}
    for path, episodes in (
        (write_npz(tmp_path / "a.npz", without), 3),
        (write_npz(tmp_path / "b.npz", arrays), 4),
    ):
        with pytest.raises(UserError, match="break off 2 times"):
            load_trajectories(path)
        assert load_trajectories(path, columns={"ends": "marks"}).lengths.tolist() == [20] * episodes


def test_one_restart_does_not_change_how_other_owners_are_cut(tmp_path) -> None:
    lengths = [500, 500, 10, 10]
    counter = np.concatenate([np.arange(length) for length in lengths])
    arrays = steps(1020, step=counter, user=np.repeat([0, 1, 2, 2], lengths))
    without = {name: values[:1000] for name, values in arrays.items()}
    fewer = load_trajectories(write_npz(tmp_path / "a.npz", without), env="Pendulum-v1")
    more = load_trajectories(write_npz(tmp_path / "b.npz", arrays), env="Pendulum-v1")
    assert (fewer.lengths.tolist(), more.lengths.tolist()) == (lengths[:2], lengths)
    assert any("outlast the 200 steps" in warning for warning in fewer.warnings)


def test_the_caveat_on_episode_ends_follows_the_fields_and_not_their_values(tmp_path) -> None:
    def caveats(columns=None, **fields) -> tuple[str, ...]:
        path = write_npz(tmp_path / "log.npz", steps(400, **fields))
        return load_trajectories(path, columns, env="Pendulum-v1").caveats

    rows, unset = np.arange(400), np.zeros(400)
    assert caveats(episode=rows // 200, step=rows % 200) == caveats(episode_lengths=[400]) == ()
    (inferred,) = caveats({"episode_length": "200"})
    assert "were inferred" in inferred
    assert caveats({"episode_length": "9"}, timeouts=unset) == (inferred,)
    (marked,) = caveats(timeouts=rows == 199)
    assert "if every end is marked" in marked
    assert caveats(step=rows % 200) == caveats({"ends": "marks"}, terminals=rows == 199) == (marked,)
    assert caveats({"ends": "marks"}, timeouts=unset) == caveats({"ends": "marks"}, step=rows) == (marked,)


def test_partitions_tell_groupings_apart_whatever_the_order_and_names(tmp_path, monkeypatch) -> None:
    def of(arrays: dict) -> dict[str, str]:
        return partitions(load_trajectories(write_npz(tmp_path / "log.npz", arrays)))

    rows = np.arange(24)
    arrays = steps(24, episode=rows // 4, user=rows // 12)
    original = of(arrays)
    monkeypatch.setattr("pdmbrl.data.trajectories.dataset.BLOCK_VALUES", 20)  # Episodes now straddle blocks.
    assert of({key: array[::-1] for key, array in arrays.items()}) == original
    recut, reowned = of(arrays | {"episode": rows // 6}), of(arrays | {"user": rows // 8})
    assert [recut[unit] == original[unit] for unit in ("trajectory", "user")] == [False, True]
    assert [reowned[unit] == original[unit] for unit in ("trajectory", "user")] == [True, False]
