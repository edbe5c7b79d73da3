from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pytest

from pdmbrl.cli.command import Command, Outcome
from pdmbrl.cli.keys import keys_of, meaning
from pdmbrl.cli.settings import build_config, parse_arguments
from pdmbrl.common.errors import UserError
from pdmbrl.config.checking import Checked


@dataclass(frozen=True)
class Privacy(Checked):
    epsilon: float = 1.0
    """How much may leak."""
    delta: float = 1e-6
    """A small
    chance."""


@dataclass(frozen=True)
class Config(Checked):
    dataset: str | None = None
    out: Path = Path("runs")
    from_run: str | None = None
    method: Literal["private", "bc"] = "private"
    seed: int = 0
    resume: bool = False
    hidden: tuple[int, ...] = (64,)
    columns: dict[str, str | list[str]] | None = None
    privacy: Privacy = field(default_factory=Privacy)
    span: tuple[float, float] | None = None


def parsed(*arguments: str, **hooks: Any) -> Config:
    return build_config(Command(Config, lambda config: Outcome({}, ""), **hooks), parse_arguments(arguments))


def test_values_take_the_declared_types() -> None:
    config = parsed("privacy.epsilon=inf", "+seed=1e3", "hidden=[8,4]", "from=a", "resume=True", "out=7")
    assert config == Config(None, Path("7"), "a", "private", 1000, True, (8, 4), None, Privacy(1e999, 1e-6))


@pytest.mark.parametrize(
    "path",
    ["my data (v2).csv", "a=b,c.h5", "données/é.npz", "it's.csv", "007", "[x].h5", "${HOME}.h5", "C:\\d"],
)
def test_odd_paths_need_no_escaping(path: str) -> None:
    assert parsed(f"dataset={path}").dataset == path
    assert parsed(f'dataset="{path}"').dataset == path


def test_a_mapping_is_given_whole_or_by_entry() -> None:
    expected = {"reward": "r", "action": ["u", "v"]}
    assert parsed("columns={reward:r,action:[u,v]}").columns == expected
    # An entry takes text, which stays as typed, since a column's name may hold brackets.
    assert parsed("+columns.reward=r", "columns.action=[u,v]").columns == expected | {"action": "[u,v]"}


def test_one_key_can_name_another() -> None:
    assert parsed("out=runs/${method}-${seed}", "seed=3").out == Path("runs/private-3")


def test_saved_settings_stand_between_the_defaults_and_the_command_line() -> None:
    saved = {"from_run": "a", "seed": 5, "privacy": {"epsilon": 3.0}}
    config = parsed("seed=0", saved_settings=lambda config: saved)
    assert (config.from_run, config.seed, config.privacy.epsilon) == ("a", 0, 3.0)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("epsilon=3", "Did you mean `privacy.epsilon`"),
        ("+privacy.epsilom=3", "Did you mean `privacy.epsilon`"),
        ("privacy=3", "group of keys"),
        ("privacy.epsilon=null", "must be a number"),
        ("seed=1.5", "whole number"),
        ("span=[1]", "a list of 2 in brackets"),
        ("seed=0,1", "add -m"),
        ("method=ppo", "one of private, bc"),
        ("dataset=", "must be text"),
        ("--seed=3", "seed=3"),
        ("data.h5", "KEY=VALUE"),
    ],
)
def test_a_mistake_names_its_remedy(argument: str, message: str) -> None:
    with pytest.raises(UserError, match=message):
        parsed(argument)


def test_help_comes_from_a_docstring() -> None:
    keys = keys_of(Config)
    assert meaning(keys["privacy.epsilon"]) == "How much may leak."
    assert meaning(keys["privacy.delta"]) == "A small chance."
