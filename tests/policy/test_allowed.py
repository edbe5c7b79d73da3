"""`allowed` and masks over untrained policies, against the same rules in NumPy's float64."""

import math
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch

from pdmbrl import UserError
from pdmbrl.models.actions import action_coder
from pdmbrl.models.encoder import Encoder
from pdmbrl.models.policy import Policy
from pdmbrl.nets.sequential import SequentialNetwork
from pdmbrl.tasks.schema import Column, Schema
from pdmbrl.tasks.structure import Structure

OBSERVED = (
    *(Column(name=name) for name in ("prev", "weight", "liver")),
    Column(name="plan").with_values(["basic", "gold"]),
    Column(name="stage").with_values([1, 2, 3]),
)
AMOUNTS = (Column(name="dose"), Column(name="fluid"))
CHOICES = (Column(name="vitk").with_values(["no", "yes"]), Column(name="pills").with_values([0.1, 0.2, 0.7]))
ROWS = 400
RNG = np.random.default_rng(0)
CELLS = {
    "prev": RNG.uniform(1, 14, ROWS),
    "weight": RNG.uniform(40, 120, ROWS).round(1),
    "liver": RNG.choice([0, 1, np.nan], ROWS),
    "plan": RNG.choice(["basic", "gold", "rare", ""], ROWS),
    "stage": RNG.choice([1, 2, 3, 4], ROWS),
}


def untrained(observations=OBSERVED, actions=(*AMOUNTS, *CHOICES), **fields) -> Policy:
    """Its wishes are spread over all actions."""
    schema = Schema(observations=observations, actions=actions, **fields)
    low, high = ([(column.codes or (0.0, 15.0))[end] for column in actions] for end in (0, -1))
    encoder = Encoder(schema, coder := action_coder(low, high, schema))
    encoder.centre[:2], encoder.scale[:2] = torch.tensor([7.0, 80.0]), torch.tensor([2.0, 12.0])
    torch.manual_seed(0)
    layer = torch.nn.Linear(schema.state_width, schema.choice_dim)
    return Policy(encoder, coder, SequentialNetwork(torch.nn.Sequential(layer))).requires_grad_(False)


def taken(policy: Policy, cells=CELLS, **keys) -> dict[str, np.ndarray]:
    columns = zip(policy.schema.actions, policy.predict(cells, **keys)[0].T, strict=True)
    return {column.name: own if column.has_names else own.astype(float) for column, own in columns}


RULES = {
    "dose <= 5 or not liver": lambda dose, liver, **_: (dose <= 5) | (liver == 0),
    "not (liver and dose >= 5)": lambda dose, liver, **_: (dose < 5) | (liver == 0),
    "dose <= 0.1": lambda dose, **_: dose <= 0.1,
    "dose > 0.07 * weight": lambda dose, weight, **_: dose > 0.07 * weight,
    "abs(dose - prev) <= 0.001": lambda dose, prev, **_: abs(dose - prev) <= 0.001,
    "dose + 1000 <= prev + 1000": lambda dose, prev, **_: dose + 1000 <= prev + 1000,
    "dose == 3 or 9 < dose < 9.01": lambda dose, **_: (dose == 3) | ((dose > 9) & (dose < 9.01)),
    "dose <= 2 if liver else dose <= 4": lambda dose, liver, **_: dose <= np.where(liver == 0, 4, 2),
    "missing(liver) or dose <= where(liver, 2, 4)": lambda dose, liver, **_: (
        np.isnan(liver) | (dose <= np.where(liver == 0, 4, 2))
    ),
    "dose <= 5 or plan != 'gold'": lambda dose, plan, **_: (dose <= 5) | np.isin(plan, ["basic", "rare"]),
    "dose <= 5 or plan != 'rare'": lambda dose, plan, **_: (dose <= 5) | np.isin(plan, ["basic", "gold"]),
    "dose <= 5 or stage < 3": lambda dose, stage, **_: (dose <= 5) | (stage < 3),
    "dose + fluid <= prev": lambda dose, fluid, prev, **_: dose + fluid <= prev,
    "(dose - 3)**2 + (fluid - 3)**2 < 2": lambda dose, fluid, **_: (dose - 3) ** 2 + (fluid - 3) ** 2 < 2,
    "dose - 3 * fluid <= -20 and 2.9 * fluid - dose <= 19.4": lambda dose, fluid, **_: (
        (dose - 3 * fluid <= -20) & (2.9 * fluid - dose <= 19.4)
    ),
    "(dose > 0) + (fluid > 0) <= 1": lambda dose, fluid, **_: (dose == 0) | (fluid == 0),
    "not vitk or plan in ('gold', 'basic')": lambda vitk, plan, **_: (
        (vitk == "no") | np.isin(plan, ["gold", "basic"])
    ),
    "pills < 0.2 or (vitk == 'yes' and dose * pills <= 2)": lambda pills, vitk, dose, **_: (
        (pills < 0.2) | ((vitk == "yes") & (dose * pills <= 2))
    ),
}


@pytest.mark.parametrize("text", RULES)
def test_every_action_keeps_the_rule_and_an_allowed_wish_is_left_alone(text: str) -> None:
    free, holds = untrained(), RULES[text]
    wish, kept = taken(free), taken(free.keeping(text))
    was_allowed = holds(**CELLS, **wish)
    assert not was_allowed.all()
    assert holds(**CELLS, **kept).all()
    assert holds(**CELLS, **taken(free.keeping(text), deterministic=False)).all()
    for name, own in wish.items():
        np.testing.assert_array_equal(kept[name][was_allowed], own[was_allowed])


def test_an_amount_moves_no_further_than_it_must() -> None:
    free = untrained()
    dose, fluid, prev = *(taken(free)[name] for name in ("dose", "fluid")), CELLS["prev"]
    np.testing.assert_array_equal(taken(free.keeping("dose <= 5"))["dose"], dose.clip(max=5))
    kept = taken(free.keeping("abs(dose - prev) <= 1 and fluid**2 <= 30"))
    np.testing.assert_allclose(kept["dose"], dose.clip(prev - 1, prev + 1), atol=1e-4)
    np.testing.assert_allclose(kept["fluid"], fluid.clip(max=30**0.5), atol=1e-4)
    kept = taken(free.keeping("dose + fluid <= 12"))
    shortest = (dose + fluid - 12).clip(min=0) / 2**0.5
    assert (np.hypot(kept["dose"] - dose, kept["fluid"] - fluid) <= 1.42 * shortest + 1e-4).all()


def test_a_whole_amount_stays_whole_and_may_meet_its_limit() -> None:
    free = untrained(
        actions=AMOUNTS[:1], action_space=Structure.of(gym.spaces.Box(0, 15, (1,), int), "actions")
    )
    stock = CELLS | {"prev": (CELLS["prev"] * 2).round() / 2}
    expected = taken(free, stock)["dose"].clip(max=np.floor(stock["prev"]))
    np.testing.assert_array_equal(taken(free.keeping("dose <= prev"), stock)["dose"], expected)


def test_a_forbidden_choice_gives_way_to_the_next_best() -> None:
    free = untrained(actions=CHOICES[1:])
    frames = torch.randn(ROWS, 5) * torch.tensor([9, 50, 5, 0, 0]) + torch.tensor([7, 80, 0, 1, 1])
    scores = free.actor_actions(free.observations(frames)).numpy()
    expected = np.where(scores[:, 0] > scores[:, 2], 0.1, 0.7)
    assert len(set(expected[scores.argmax(1) == 1])) == 2
    np.testing.assert_array_equal(free.keeping("pills != 0.2")(frames)[:, 0], expected.astype("f"))


def test_a_blank_permits_nothing_even_after_a_value_was_seen() -> None:
    policy = untrained(history=2).keeping("dose <= 1 or not liver")
    before, memory = policy.predict(CELLS | {"liver": 0})
    assert before[:, 0].max() > 1
    assert policy.predict(CELLS | {"liver": None}, memory)[0][:, 0].max() == 1


def test_a_state_with_no_allowed_action_gets_an_error_from_predict_and_nan_from_the_module() -> None:
    policy = pickle.loads(pickle.dumps(untrained().keeping("dose >= prev")))
    frames = torch.tensor([[3, 70, 0, 0, 1], [16, 70, 0, 0, 1], [math.nan, 70, 0, 0, 1]])
    assert policy(frames).isnan().tolist() == [[False] * 4, [True] * 4, [True] * 4]
    assert policy.in_model()(frames).isfinite().all()
    with pytest.raises(
        UserError, match=r"in row 1 \(from 0\) \(prev is 16.0\), under the rule 'dose >= prev'"
    ):
        policy.predict(frames.numpy())


def test_a_limit_at_the_very_bound_can_be_kept() -> None:
    assert (taken(untrained().keeping("dose >= prev"), CELLS | {"prev": 15})["dose"] == 15).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("liver", "names no action"),
        ("dose + 1", "true or false"),
        ("dose = 5", "cannot be read"),
        ("dose <= 5 | liver", "bind first"),
        ("dose <= 5 # the cap\n and fluid < 1", "comment"),
        ("dose <= next.prev", "no column"),
        ("vitk == 'maybe'", "action_values"),
        ("__import__('os')", "not allowed"),
    ],
)
def test_a_mistake_is_refused_by_the_keys_name(text: str, message: str) -> None:
    with pytest.raises(UserError, match=f"^allowed .*{message}"):
        untrained().keeping(text)


def test_nested_tests_do_not_multiply_the_work() -> None:
    text = "(" * 30 + "dose < 5" + " ) * 1 > 0" * 30
    assert (taken(untrained().keeping(text))["dose"] < 5).all()


def test_too_many_actions_are_refused() -> None:
    policy = untrained(actions=tuple(Column(name=f"a{index}") for index in range(9)))
    with pytest.raises(UserError, match="limit of 8"):
        policy.keeping(" + ".join(f"a{index}" for index in range(9)) + " < 1")


def test_a_search_too_large_to_hold_is_refused() -> None:
    kinds = Column(name="kind").with_values(range(32))
    policy = untrained(actions=(Column(name="d"), kinds))
    assert policy.keeping("kind < 9 and " + "<".join(["d", "prev"] * 10)).allowed
    with pytest.raises(UserError, match="too long to try"):
        policy.keeping("kind < 9 and " + "<".join(["d", "prev"] * 300))
