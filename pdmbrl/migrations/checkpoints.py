"""The checkpoints of a training run that 5ea8177 or e8c2dc2 began, as the runner keeps them today.

A network's own checkpoint has kept its form, so its stage takes it up, finished or not.
"""

import math
from typing import Any

import torch

from pdmbrl.common.destinations import PRIVACY_FILE
from pdmbrl.common.state import section
from pdmbrl.config.limits import MOST_CORRELATED
from pdmbrl.migrations.releases import scaler_parts
from pdmbrl.models.parts import Part, flattened
from pdmbrl.models.policy import LOG_DEVIATION_RANGE
from pdmbrl.nets.mlp import EnsembleMLP
from pdmbrl.runs.files import to_json
from pdmbrl.runs.folder import PARTS_CHECKPOINT, RunFolder
from pdmbrl.runs.journal import Journal
from pdmbrl.runs.tensors import Meta, Tensors

# Networks that were trained on rounds of the dynamics' mechanism.
_BORROWERS = ("fall_risk", "steadying", "selecting")
_SLOPE_HIDDEN, _SLOPE_GAIN, _REACH = (16, 16), 1.25, 0.125


def upgrade_checkpoints(folder: RunFolder) -> None:
    """Write the runner's checkpoint from those of the earlier stages, unless it is there already.

    `folder` must be the one that the ledger guards, which refuses a checkpoint that is missing or behind.
    """
    if folder.has_checkpoint(PARTS_CHECKPOINT):
        return
    parts: dict[str, Part] = {}
    if schema := _saved(folder, "schema"):
        parts["columns"] = Part(values={"schema": to_json(schema[1])})
    if survey := _saved(folder, "statistics"):
        parts |= _survey_parts(*survey) | _later_parts(folder, *survey)
    if not parts:
        return
    if (further := _checkpoint(folder, "selecting")) and (prior := folder.load_checkpoint("prior")):
        # The clone went on learning there.
        weights = further[0]["weights"]
        folder.save_checkpoint("prior", prior[0] | {"weights": weights}, prior[1])
    for name in ("prior", "dynamics"):
        if (saved := _checkpoint(folder, name)) and (diagonals := _diagonals(saved[0])):
            folder.save_checkpoint(name, saved[0] | diagonals, saved[1])
    tensors, values = flattened(parts)
    meta = {"parts": values, "answered": {"dynamics": _borrowed_rounds(folder)}}
    Journal(folder, PARTS_CHECKPOINT).save(len(values), tensors, meta)


def _checkpoint(folder: RunFolder, name: str) -> tuple[Tensors, Meta] | None:
    # Once a guarantee is published, the guard takes any absent checkpoint for a lost one.
    never_ran = folder.has(PRIVACY_FILE) and not (
        folder.has_checkpoint(name) or (folder.tensorboard / name).exists()
    )
    return None if never_ran else folder.load_checkpoint(name)


def _saved(folder: RunFolder, name: str) -> tuple[Tensors, Meta] | None:
    checkpoint = _checkpoint(folder, name)
    return checkpoint and (checkpoint[0], checkpoint[1]["meta"])


def _diagonals(tensors: Tensors) -> Tensors:
    """Of each root of natural steps that is too wide to be kept whole: a column on the left, else a row."""
    return {
        name: root.diagonal(0, 1, 2).unsqueeze(1 if int(name.removeprefix("root.")) % 2 else 2)
        for name, root in tensors.items()
        if name.startswith("root.") and min(root.shape[1:]) > MOST_CORRELATED + 1
    }


def _borrowed_rounds(folder: RunFolder) -> int:
    """Those that were drawn. Any that a borrower had not reached go back to the dynamics."""
    checkpoints = filter(None, (_checkpoint(folder, name) for name in _BORROWERS))
    return max((int(meta["meta"]["rounds"][0] + meta["step"]) for _, meta in checkpoints), default=0)


def _survey_parts(tensors: Tensors, meta: Meta) -> dict[str, Part]:
    """One checkpoint held the lengths, the scales, the categories' codes and the whitening."""
    parts, horizon = {"category_codes": Part()} | scaler_parts(dict(tensors)), meta["horizon"]
    lengths: dict[str, Any] = {"horizon": horizon, "typical_length": horizon}
    last_rewards = [float(tensors[f"targets.{name}"][-1]) for name in ("centre", "scale")]
    if "ending" in meta["parts"]:
        lengths["ending_log_odds"] = float(tensors["ending.offsets"][0])
        last_rewards = [float(tensors[f"ending.reward.{name}"]) for name in ("centre", "scale")]
    elif "termination" in meta["parts"]:  # If that network has not begun, a model of endings gets its rounds.
        lengths["ending_log_odds"] = -math.log(horizon)
    networks = {"states": "prior.whitening", "inputs": "dynamics.whitening"}
    whitening = {name: tensors[key] for name, key in networks.items() if key in tensors}
    parts |= {
        "lengths": Part(values=lengths),
        "scales": Part(parts["scales"].tensors, {"last_rewards": last_rewards}),
        "whitening": Part(whitening, {"action_power": float(torch.tensor(meta["action_power"]).float())}),
    }
    if meta["least_return"] is not None:
        least = float(torch.tensor(meta["least_return"]).float())
        parts["return_quantile"] = Part(values={"least_return": least})
    return parts


def _later_parts(folder: RunFolder, surveyed: Tensors, survey: Meta) -> dict[str, Part]:
    parts = {}
    for name in ("effects", "model_error", "error_correlation", "episode_totals"):
        if saved := _saved(folder, name):
            parts[name] = Part(*saved)
    if (network := survey["parts"].get("termination")) and (saved := _saved(folder, "termination")):
        tensors = section("termination", surveyed) | {"network.weights": saved[0]["weights"]}
        parts |= {"termination": Part(tensors, {"network": network}), "ending": Part()}
    if (slope := _saved(folder, "steadying")) and (check := _saved(folder, "steadying_check")) and check[1]:
        inputs, *_, outputs = survey["parts"]["prior"]["sizes"]
        network = EnsembleMLP(1, (inputs, *_SLOPE_HIDDEN, outputs))
        network.weights.copy_(slope[0]["weights"])
        parts["steadying"] = _steadying(network, surveyed["prior.whitening"], check[1])
    return parts


def _steadying(slope: EnsembleMLP, whitening: torch.Tensor, sizes: Meta) -> Part:
    """As a release held it: an actor, from states that are not whitened, with the least deviation."""
    size = slope.sizes[-1]
    actor = slope.resized(slope.sizes[0], 2 * size)
    layers = actor.layers(actor.weights)
    whitened = layers[0][0][:, : len(whitening)]
    whitened.copy_(whitening @ whitened)
    for part in layers[-1]:
        part.mul_(_SLOPE_GAIN / sizes["slope"])
    # No weight is left at zero, which a release without checksums takes for damage.
    layers[-1][0][..., size:] = 1e-9
    layers[-1][1][..., size:] = LOG_DEVIATION_RANGE[0]
    tensors = {"network.weights": actor.weights, "reach": torch.tensor(_REACH * min(sizes["scatter"], 1.0))}
    return Part(tensors, {"network": actor.description()})
