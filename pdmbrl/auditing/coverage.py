"""The mechanisms that an audit did not run, and so says nothing about."""

from collections.abc import Collection

from pdmbrl.rewards.methods import UNITS

_OF_REWARDS = "of `pdmbrl reward`: audit one with preference_method"


def not_run_in_training(planned: Collection[str], ran: Collection[str]) -> dict[str, str]:
    """Each with its reason. `planned` and `ran` name the events of the training and of its estimate."""
    reasons = dict.fromkeys(planned, "charged, but an earlier answer or the data made it needless")
    if not any(name.startswith("estimate_") for name in ran):
        reasons["estimate_*"] = "the data has no rewards to judge by"
    return {name: reason for name, reason in (reasons | _reward_methods()).items() if name not in ran}


def not_run_for_preferences(method: str) -> dict[str, str]:
    return {
        **dict.fromkeys(("inputs_*", "features_*", "norm_*"), "the made-up features have a known scale"),
        "model=mlp": "the made-up reward is linear",
        **{name: reason for name, reason in _reward_methods().items() if name != method},
        **dict.fromkeys(("train", "estimate_*"), "leave out preference_method to audit these"),
    }


def _reward_methods() -> dict[str, str]:
    return {name: _OF_REWARDS for name, unit in UNITS.items() if unit != "nothing"}
