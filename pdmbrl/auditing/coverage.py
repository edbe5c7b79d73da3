"""The mechanisms that an audit did not run, and so says nothing about."""

from collections.abc import Collection

from pdmbrl.rewards.methods import UNITS
from pdmbrl.world.requests import MECHANISMS

_ESTIMATES = "estimate_*"
_SURVEYS = (
    "inputs_search",
    "inputs_moments",
    "features_search",
    "features_moments",
    "norm_search",
    "norm_moments",
)
_NEEDLESS = "charged, but an earlier answer or the data made it needless"
_UNUSED = "not used with these settings"
_OF_REWARDS = "of `pdmbrl reward`: audit one with preference_method"
_OF_TRAINING = "of `pdmbrl train` and `pdmbrl estimate`: leave out preference_method"


def not_run_in_training(planned: Collection[str], ran: Collection[str]) -> dict[str, str]:
    """Each with its reason. `planned` and `ran` name the events of the training and of its estimate."""
    reasons = {name: _NEEDLESS if name in planned else _UNUSED for name in (*planned, *MECHANISMS)}
    if any(name.startswith(_ESTIMATES[:-1]) for name in ran):
        reasons.setdefault("estimate_cells", _UNUSED)
    else:
        reasons[_ESTIMATES] = "the data has no rewards to judge by"
    reasons |= dict.fromkeys((*_reward_methods(), "items", *_SURVEYS), _OF_REWARDS)
    return {name: reason for name, reason in reasons.items() if name not in ran}


def not_run_for_preferences(method: str) -> dict[str, str]:
    others = [name for name in _reward_methods() if name != method]
    return {
        **dict.fromkeys(_SURVEYS, "the made-up comparisons have features of a known scale"),
        "model=mlp": "the made-up reward is linear",
        **dict.fromkeys(others, _OF_REWARDS),
        **dict.fromkeys((*MECHANISMS, _ESTIMATES), _OF_TRAINING),
    }


def _reward_methods() -> list[str]:
    return [name for name, unit in UNITS.items() if unit != "nothing"]
