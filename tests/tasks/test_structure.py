"""Spaces as rows of columns, against Gymnasium's own functions."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, iterate

from pdmbrl import UserError, load_trajectories
from pdmbrl.data.trajectories.nested import with_tuples_in_parts
from pdmbrl.pipeline.structures import fitted_to
from pdmbrl.tasks.matching import MismatchError, Side, arranged
from pdmbrl.tasks.own_env import task_of
from pdmbrl.tasks.structure import Structure
from tests.random_spaces import Draws, batch_of, random_nest, random_space, reordered

BOX = spaces.Box(-1, 1, (1,))


@pytest.mark.parametrize("seed", range(60))
def test_any_space_maps_as_gymnasium_does(seed):
    rng = np.random.default_rng(seed)
    space = (random_nest if seed % 2 else random_space)(rng)
    own = Structure.model_validate_json(Structure.of(space, "It").model_dump_json(exclude_defaults=True))
    batch, batched = batch_of(space, 4, seed), batch_space(space, 4)
    singles = list(iterate(batched, batch))
    assert own.space == space
    flat = np.array([spaces.flatten(space, single) for single in singles])
    np.testing.assert_array_equal(own.one_hot().columns(batch), flat)
    for layout in (own, own.one_hot()):
        rows = layout.columns(batch)
        assert data_equivalence(layout.values(rows), batch, exact=True)
        np.testing.assert_array_equal([layout.columns(single) for single in singles], rows)
        wild = 20 * rng.normal(size=rows.shape)
        assert batched.contains(layout.values(wild))
        assert space.contains(layout.values(wild[0]))


@pytest.mark.parametrize("seed", range(20))
def test_logs_and_an_environment_agree_whatever_the_order_of_their_keys(seed):
    rng = np.random.default_rng(seed)
    seen, taken = random_nest(rng), random_nest(rng)
    env = Draws(reordered(seen), reordered(taken))
    task = task_of(env)
    observations, actions = batch_of(seen, 3, seed), batch_of(taken, 2, seed)
    steps = [
        list(iterate(batch_space(*pair), b)) for *pair, b in ((seen, 3, observations), (taken, 2, actions))
    ]
    for episode in ((observations, actions), steps):
        episodes = [dict(zip(("observations", "actions"), episode, strict=True))] * 2
        data = load_trajectories(with_tuples_in_parts(episodes, task.observations, task.actions, {}))
        fitted = fitted_to(task, data)
        np.testing.assert_allclose(fitted.observations.columns(observations)[:2], data.observations[:2])
        np.testing.assert_allclose(fitted.actions.columns(actions), data.actions[:2])


def test_a_tables_columns_go_to_the_keys_that_they_name():
    space = Structure.of(spaces.Dict(pos=spaces.Box(-9, 9, (2,)), goal_pos=BOX, x=spaces.Discrete(3)), "It")
    found = arranged(space, Side(4, ["obs_pos_0", "Obs X", "obs.goalPos", "obs_pos[1]"]), True)
    assert found.columns({"pos": [5, 6], "goal_pos": 0.5, "x": 2}).tolist() == [5, 2, 0.5, 6]
    numbered = arranged(space, Side(6, [f"obs_{index}" for index in range(6)]), True)
    assert numbered.columns({"pos": [5, 6], "goal_pos": 0.5, "x": 2}).tolist() == [5, 6, 0.5, 0, 0, 1]
    with pytest.raises(MismatchError, match="obs_speed"):
        arranged(space, Side(4, ["obs_pos_0", "obs_pos_1", "obs_goal_pos", "obs_speed"]), True)


@pytest.mark.parametrize(
    "part",
    [spaces.Text(3), spaces.Sequence(BOX), spaces.OneOf([BOX, BOX]), spaces.Graph(BOX, None), spaces.Dict()],
)
def test_a_space_of_no_fixed_numbers_is_named_and_refused(part):
    with pytest.raises(UserError, match=r"observation space .* note is"):
        task_of(Draws(spaces.Dict(x=BOX, note=part), BOX))
    with pytest.raises(UserError, match=r"action space .* not supported"):
        task_of(Draws(BOX, part))


@pytest.mark.parametrize(
    "stated",
    [
        {"parts": [{"shape": [60_000, 60_000]}]},
        {"parts": [{"kind": "Discrete", "low": [0], "high": [10**7]}]},
        {"parts": [{"kind": "Discrete", "shape": [2], "low": [0, 0], "high": [1, 1]}]},
        {"parts": [{"dtype": "object"}]},
        {"parts": [{"dtype": "uint8", "low": [-1], "high": [None]}]},
        {"parts": [{"low": [1], "high": [0]}]},
        {"parts": [{"path": ["a"]}, {"path": ["a"]}]},
        {"parts": [{"path": ["a"]}, {"path": [0]}]},
        {"parts": [{"path": [10**9]}]},
        {"parts": [{"path": ["a"] * 99}]},
        {"parts": [{"path": ["\x1b[2J"]}]},
        {"parts": [{"shape": [2]}], "places": [0, 2]},
    ],
)
def test_a_damaged_description_is_refused(stated):
    with pytest.raises(ValueError, match="validation error"):
        Structure.model_validate(stated)
