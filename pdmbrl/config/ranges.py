"""The ranges in which rates, bounds and weights can train. Far outside them, a run would fail once charged.

They bind a run as it begins, and are no part of the settings' types, since a stored run opens with any value.
"""

from pdmbrl.common.errors import UserError
from pdmbrl.config.checking import Checked

_RATE, _SCALE, _WEIGHT = (0.0, 10.0), (1e-6, 1e6), (0.0, 1e6)
_RANGES = {
    "learning_rate": _RATE,
    "local_learning_rate": _RATE,
    "actor_learning_rate": (0.0, 1.0),
    "critic_learning_rate": (0.0, 1.0),
    "weight_decay": (0.0, 1.0),
    "share": _SCALE,
    "clip_norm": _SCALE,
    "clip": _SCALE,
    "feature_scale": (1e-12, 1e12),
    "l2": _WEIGHT,
    "temperature": (1e-12, 1e3),
    "exploration": (1e-4, 10.0),
    "reach": (1e-6, 100.0),
    "model_noise": (0.0, 100.0),
    "penalty_weight": _WEIGHT,
    "anchor": _WEIGHT,
    "halt": _WEIGHT,
    "ceiling": (-1e6, float("inf")),
}


def refuse_extremes(config: Checked, prefix: str = "") -> None:
    """For the settings of `train`, `audit` and `reward`, with their groups."""
    for name, value in vars(config).items():
        if isinstance(value, Checked):
            refuse_extremes(value, f"{prefix}{name}.")
        elif name in _RANGES and value is not None:
            least, most = _RANGES[name]
            if not least <= value <= most:
                bound = f"at least {least:g}" if value < least else f"at most {most:g}"
                raise UserError(f"{prefix}{name}={value:g} is too extreme to train with. Make it {bound}.")
