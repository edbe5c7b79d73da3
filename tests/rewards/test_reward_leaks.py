"""Ways in which a reward run could tell more than its ledger and its statement say."""

import json
import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from experiments.rewards.made_pairs import sign_pairs
from pdmbrl.common.errors import UserError
from pdmbrl.config.queries import QueriesConfig
from pdmbrl.config.reward import RewardConfig, RewardPrivacy
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.preferences.pairs import FeaturePairs, ItemPairs, SegmentPairs, Segments, fingerprint
from pdmbrl.data.trajectories import fingerprint as trajectories
from pdmbrl.data.trajectories.load import load_trajectories
from pdmbrl.pipeline.reward import learn_reward
from pdmbrl.privacy.gate import Gate
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.privacy.randomness import Randomness
from pdmbrl.rewards.features import content_ranks, oriented, take
from pdmbrl.rewards.fit import fit_reward
from pdmbrl.rewards.labelling.queries import make_queries
from pdmbrl.runs.folder import RunFolder
from tests.tiny_runs import train_tiny


def made_pairs() -> FeaturePairs:
    return sign_pairs(np.array([1.0, -1.0, 0.0]), 200, np.random.default_rng(0), users=20)


def stated(run: Path) -> dict:
    return json.loads((run / "release/privacy.json").read_text())


def save_labels(folder: Path, number: int, text: str) -> None:
    (folder / f"{number}.csv").write_text(text)
    os.utime(folder / f"{number}.csv", (number, number))


@pytest.fixture
def queries(world_run: Path, tmp_path: Path) -> Path:
    return make_queries(QueriesConfig(str(world_run), 3, str(tmp_path / "queries"), lead_in=0)).out


@pytest.fixture
def indexed(tmp_path: Path) -> RewardConfig:
    (file := tmp_path / "labels.csv").write_text("start_a,start_b,label\n0,200,1\n")
    return RewardConfig(str(file), str(tmp_path / "reward"), "rr", dataset="demo-50", segment_length=5)


def test_names_that_have_no_chance_cost_nothing(tmp_path) -> None:
    pairs = ItemPairs(np.array(["red"]), np.array(["blue"]), np.ones(1))
    with pytest.raises(UserError, match="too rare"):
        learn_reward(RewardConfig(out=str(tmp_path / "run"), method="dp_sgd"), pairs)
    assert not Ledger(fingerprint(pairs)).read().entries


def test_a_table_of_items_that_is_too_large_costs_nothing(tmp_path, monkeypatch) -> None:
    monkeypatch.setenv("PDMBRL_MAX_DATASET_GIB", "0.001")
    names = np.arange(2000).astype(str)
    pairs = ItemPairs(names[:1000], names[1000:], np.ones(1000))
    with pytest.raises(UserError, match="table of items"):
        learn_reward(RewardConfig(out=str(tmp_path / "run"), method="rr"), pairs)
    assert not Ledger(fingerprint(pairs)).read().entries


def test_names_that_are_too_rare_are_charged_and_never_drawn_again(tmp_path, monkeypatch) -> None:
    pairs = ItemPairs(np.repeat("red", 30), np.repeat("blue", 30), np.ones(30))
    privacy = RewardPrivacy(epsilon=1.0, noise_seed=0)
    config = RewardConfig(out=str(tmp_path / "run"), method="dp_sgd", privacy=privacy, resume=True)
    for _ in range(2):
        with pytest.raises(UserError, match="too rare"):
            learn_reward(config, pairs)
        monkeypatch.setattr(Randomness, "generator", lambda *_: pytest.fail("noise was drawn again"))
    (entry,) = Ledger(fingerprint(pairs)).read().entries.values()
    assert entry.recorded
    assert {"count", "items"} <= {event.name for event in entry.guarantee.events}


def test_label_files_that_name_no_user_all_count(queries) -> None:
    save_labels(queries, 1, "pair,label\n0,1\n0,1\n1,0\n")
    save_labels(queries, 2, "pair,label\n0,0\n")
    assert sorted(load_preferences(RewardConfig(str(queries))).labels) == [0, 0, 1, 1]


def test_a_changed_label_is_refused_where_the_unit_is_a_comparison(queries) -> None:
    by_user, by_comparison = RewardConfig(str(queries)), RewardConfig(str(queries), method="dp_sgd")
    save_labels(queries, 1, "pair,label,user\n0,1,ann\n")
    save_labels(queries, 2, "pair,label,user\n0,1,ann\n1,1,ann\n")
    assert load_preferences(by_comparison).labels.tolist() == [1, 1]
    save_labels(queries, 3, "pair,label,user\n0,0,ann\n")
    assert load_preferences(by_user).labels.tolist() == [0, 1]
    with pytest.raises(UserError, match=r"3\.csv changes the label"):
        load_preferences(by_comparison)
    save_labels(queries, 4, "pair,label,user\n2,0,Ann\n")
    with pytest.raises(UserError, match="spell them alike"):
        load_preferences(by_user)


def test_segments_of_private_trajectories_void_the_reward_and_show_in_their_ledger(indexed, tmp_path) -> None:
    out = learn_reward(indexed).out
    assert not stated(out)["private"]
    assert "cut from trajectories" in stated(out)["reasons"][0]
    ledger = Ledger(trajectories.fingerprint(load_trajectories("demo-50")))
    assert [entry.guarantee.epsilon for entry in ledger.read().non_private()] == [math.inf]
    assert Ledger.of_run(RunFolder.open(out).run_id).read().total().unit == "label"
    policy = train_tiny(tmp_path / "policy", f"reward={out}").out
    assert not ledger.read().entries[RunFolder.open(policy).run_id].guarantee.private


def test_a_cap_on_the_trajectories_refuses_their_segments_unless_they_are_public(indexed) -> None:
    (ledger := Ledger(trajectories.fingerprint(load_trajectories("demo-50")))).set_cap(10)
    with pytest.raises(UserError, match="cap of epsilon = 10"):
        learn_reward(indexed)
    assert not Ledger(fingerprint(load_preferences(indexed))).read().entries
    assert learn_reward(replace(indexed, segments_public=True)).guarantee.private
    assert not ledger.read().entries


def test_segments_of_unknown_origin_carry_a_caveat(tmp_path) -> None:
    steps = np.random.default_rng(0).random((4, 2, 3, 2), dtype=np.float32)
    pairs = SegmentPairs(Segments(steps, np.full((4, 2), 3), 1), np.ones(4))
    result = learn_reward(RewardConfig(out=str(tmp_path / "run"), method="rr"), pairs)
    (caveat,) = stated(result.out)["details"]["caveats"]
    assert "not covered" in caveat
    assert caveat in " ".join(result.statement.split())


def test_queries_from_a_model_without_noise_cannot_be_declared_public(tmp_path) -> None:
    world = train_tiny(tmp_path / "world", "stage=model", "privacy.epsilon=inf").out
    folder = make_queries(QueriesConfig(str(world), 3, str(tmp_path / "queries"), lead_in=0)).out
    save_labels(folder, 1, "pair,label\n0,1\n1,0\n")
    config = RewardConfig(str(folder), str(tmp_path / "reward"), "rr")
    with pytest.raises(UserError, match="Leave out segments_public"):
        learn_reward(replace(config, segments_public=True))
    assert "world model that is not private" in stated(learn_reward(config).out)["details"]["caveats"][0]


@pytest.mark.parametrize(
    "keys",
    [
        {"method": "rr_iht", "sparsity": 2},
        {"method": "rr", "model": "mlp", "rounds": 3, "sampling_rate": 0.3},
    ],
)
def test_label_privacy_sees_the_responses_and_nothing_of_the_order(keys, monkeypatch) -> None:
    pairs, config = made_pairs(), RewardConfig(privacy=RewardPrivacy(noise_seed=0), **keys)

    def weights(pairs: FeaturePairs) -> torch.Tensor:
        return fit_reward(pairs, config).model.network.weights

    assert torch.equal(weights(pairs), weights(take(pairs, np.argsort(pairs.labels))))
    # One comparison made many times. The same responses, given to other copies, must fit alike.
    copies = FeaturePairs(np.zeros((40, 3)), np.ones((40, 3)), np.arange(40) % 2)
    fits = []
    for responses in (np.arange(40) < 25, np.arange(40) >= 15):
        monkeypatch.setattr(Gate, "responses", lambda *_, given=responses: given.astype(float))
        fits.append(weights(copies))
    assert torch.equal(*fits)


def test_segments_that_differ_in_their_lengths_alone_keep_neither_their_side_nor_their_row() -> None:
    steps, lengths = np.zeros((3, 2, 3, 2), np.float32), np.array([[3, 1], [1, 3], [1, 2]])
    steps[:, :, 0] = 1.0
    pairs = oriented(SegmentPairs(Segments(steps, lengths, 1), np.array([0.0, 1.0, 1.0])))
    assert pairs.segments.lengths.tolist() == [[1, 3], [1, 3], [1, 2]]
    assert pairs.labels.tolist() == [1, 1, 1]
    same, again, other = content_ranks(pairs)
    assert same == again != other


def test_rows_that_swap_places_under_equal_labels_cannot_resume(tmp_path) -> None:
    pairs = FeaturePairs(np.zeros((2, 2)), np.eye(2), np.ones(2))
    config = RewardConfig(out=str(tmp_path / "run"), method="rr", resume=True)
    learn_reward(config, pairs)
    with pytest.raises(UserError, match="preferences differ"):
        learn_reward(config, take(pairs, np.array([1, 0])))


def test_other_users_for_the_same_comparisons_do_not_compose(tmp_path) -> None:
    pairs = made_pairs()
    Ledger(fingerprint(pairs)).set_cap(100)
    for name, users in (("a", pairs.users), ("b", 99 - pairs.users)):
        learn_reward(RewardConfig(out=str(tmp_path / name), method="rr"), replace(pairs, users=users))
    with pytest.raises(UserError, match="different ways"):
        learn_reward(
            RewardConfig(out=str(tmp_path / "c"), method="rr"), replace(pairs, users=np.roll(pairs.users, 1))
        )
