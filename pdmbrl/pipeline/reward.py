"""`pdmbrl reward`: read the preferences, charge the ledger, fit, and release."""

import hashlib
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from pdmbrl.common.console import note
from pdmbrl.common.errors import UserError
from pdmbrl.config.reward import RewardConfig
from pdmbrl.data.preferences.load import load_preferences
from pdmbrl.data.preferences.pairs import (
    Preferences,
    SegmentPairs,
    TextPairs,
    content_digests,
    fingerprint,
    partitions,
)
from pdmbrl.models.loading import load_reward_model
from pdmbrl.models.reward import REWARD_FILE, RewardModel
from pdmbrl.privacy.guarantee import Guarantee
from pdmbrl.privacy.ledger import Ledger
from pdmbrl.reports.statement import statement, with_caveats
from pdmbrl.rewards.features import owner_codes
from pdmbrl.rewards.fit import FittedReward, fit_reward
from pdmbrl.rewards.methods import Method, check_kind, check_settings, choose_method, warn_of_surprises
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.interrupts import deferred_interrupts
from pdmbrl.text.features import TextFeatures

# Files may move between a run and its resumption, and their paths are never released.
_PLACES = ("preferences", "out", "resume", "queries", "dataset", "columns", "encoding", "date_format")
_CUT_FROM_TRAJECTORIES = (
    "its segments were cut from trajectories that are not declared public (segments_public=true), and no "
    "reward method protects those"
)
_UNKNOWN_SEGMENTS = (
    "The trajectories that the compared segments were cut from are not covered, and this release may hold "
    "exact statistics of them. The segments neither come from `pdmbrl queries` nor are declared public, so a "
    "policy trained with this reward is not private."
)
_EXPOSED_SEGMENTS = (
    "The compared segments were drawn from a world model that is not private. The trajectories behind it are "
    "not covered, and a policy trained with this reward is not private."
)


@dataclass(frozen=True)
class PendingPairs:
    """Comparisons whose features are costly, and so are made only once the run is known to go ahead.

    fingerprint: names the records in the ledger, whatever the features. labels and users: [pairs].
    partitions: how the users group them, for the ledger.
    """

    fingerprint: str
    labels: NDArray[Any]
    users: NDArray[Any] | None
    encode: Callable[[RunFolder], Preferences]
    partitions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RewardResult:
    out: Path
    model: RewardModel
    guarantee: Guarantee
    statement: str


def learn_reward(config: RewardConfig, pairs: Preferences | PendingPairs | None = None) -> RewardResult:
    """Learn a reward from `pairs`, or else from the file `config.preferences`, as a run in `config.out`."""
    check_settings(config)
    resuming = config.resume and RunFolder.is_used(config.out)
    if not resuming:
        RunFolder.refuse_if_used(config.out)
    pairs = read_preferences(config) if pairs is None else pairs
    method = choose_method(config, pairs.users is not None)
    if not isinstance(pairs, PendingPairs):
        check_kind(config, pairs)
    warn_of_surprises(method, config, pairs.users is not None)
    folder = RunFolder.open(config.out) if resuming else RunFolder.create(config.out)
    with folder.lock():
        ledger = _begin(folder, config, method, pairs)
        if not folder.has(REWARD_FILE):
            pairs = pairs.encode(folder) if isinstance(pairs, PendingPairs) else pairs
            qualified = partial(_qualified, pairs, config)
            with deferred_interrupts():
                fitted = fit_reward(
                    pairs, config, folder, lambda spent: ledger.record(folder.run_id, qualified(spent))
                )
                _release(folder, config, method, replace(fitted, guarantee=qualified(fitted.guarantee)))
    model, guarantee = load_reward_model(folder.path), Guarantee.from_json(folder.read_json("privacy.json"))
    return RewardResult(folder.path, model, guarantee, statement(guarantee))


def read_preferences(config: RewardConfig) -> Preferences | PendingPairs:
    """The one place that turns `config.preferences` into comparisons."""
    pairs = load_preferences(config)
    if not isinstance(pairs, TextPairs):
        return pairs
    if config.items is not None:
        raise UserError("items is set, but the preferences compare texts. Leave it out.")
    # Loaded now, so that a wrong encoder is refused before any budget is reserved.
    features = TextFeatures(config.text, Path(config.out))
    return PendingPairs(
        fingerprint(pairs), pairs.labels, pairs.users, partial(features.pairs, pairs), partitions(pairs)
    )


def fingerprint_of(pairs: Preferences | PendingPairs) -> str:
    """The name of these records in the ledger."""
    return pairs.fingerprint if isinstance(pairs, PendingPairs) else fingerprint(pairs)


def saved_settings(config: RewardConfig) -> Mapping[str, Any]:
    """With `resume`, the settings that the run in `out` began with."""
    if not (config.resume and RunFolder.is_run(config.out)):
        return {}
    saved = RunFolder.open(config.out).load_checkpoint("reward_run")
    return saved[1]["config"] if saved else {}


def _begin(
    folder: RunFolder, config: RewardConfig, method: Method, pairs: Preferences | PendingPairs
) -> Ledger:
    """Reserve the budget and save the settings, or check both against those of the run being resumed."""
    name, owners = fingerprint_of(pairs), owner_codes(pairs.users, len(pairs.labels))
    # Checkpoints refer to rows by position, so here the order counts too. Texts come sorted.
    sides = b"" if isinstance(pairs, PendingPairs) else b"".join(content_digests(pairs))
    order = hashlib.sha256(sides + owners.tobytes() + pairs.labels.astype(float).tobytes()).hexdigest()
    ledger, settings = Ledger(name), asdict(config)
    if saved := folder.load_checkpoint("reward_run"):
        if saved[1]["data"] != [name, order]:
            raise UserError(
                f"The preferences differ from those that {folder.path} began with. Choose another `out`."
            )
        changed = [
            key for key, value in saved[1]["config"].items() if key not in _PLACES and value != settings[key]
        ]
        if changed:
            raise UserError(
                f"{', '.join(changed)} cannot change on resuming. Leave that out, or choose another `out`."
            )
        note(f"Resuming {folder.path}.")
    elif RunFolder.is_used(folder.path):
        raise UserError(
            f"{folder.path} is not a `reward` run, so it cannot be resumed as one. Choose another `out`."
        )
    epsilon = float("inf") if method.name == "mle" else config.privacy.epsilon
    delta = config.privacy.delta if method.hides_records else 0.0
    groupings = pairs.partitions if isinstance(pairs, PendingPairs) else partitions(pairs)
    ledger.reserve(folder.run_id, str(folder.path.resolve()), epsilon, delta, method.unit, groupings)
    if isinstance(pairs, SegmentPairs) and pairs.cut_from and not config.segments_public:
        try:
            _enter_exposure(Ledger(pairs.cut_from), folder)
        except UserError as refusal:
            ledger.withdraw(folder.run_id)
            raise UserError(
                f"The segments are cut from {config.dataset}, which no reward method protects: label "
                f"segments from `pdmbrl queries` instead. {refusal}"
            ) from refusal
    if not saved:
        folder.save_checkpoint("reward_run", {}, {"config": settings, "data": [name, order]})
    return ledger


def _enter_exposure(trajectories: Ledger, folder: RunFolder) -> None:
    """To the trajectories that its segments are cut from, a reward run is one without noise."""
    name = f"{folder.run_id}-segments"  # The run's own name stays with its preferences' ledger.
    trajectories.reserve(name, f"reward in {folder.path.resolve()}", math.inf, 0.0, "trajectory")
    trajectories.record(name, Guarantee(math.inf, 0.0, "trajectory").voided(_CUT_FROM_TRAJECTORIES))


def _qualified(pairs: Preferences, config: RewardConfig, guarantee: Guarantee) -> Guarantee:
    """The labels' `guarantee`, with what the origin of the segments means for the release."""
    if not isinstance(pairs, SegmentPairs) or config.segments_public:
        return guarantee
    source = pairs.provenance["source"]
    if source == "dataset":
        return guarantee.voided(_CUT_FROM_TRAJECTORIES)
    if source == "queries":
        return guarantee if pairs.provenance["private"] else with_caveats(guarantee, _EXPOSED_SEGMENTS)
    return guarantee if source == "public" else with_caveats(guarantee, _UNKNOWN_SEGMENTS)


def _release(folder: RunFolder, config: RewardConfig, method: Method, fitted: FittedReward) -> None:
    """The model goes last, so that where it is, its guarantee is too."""
    # The text settings hold paths. reward.json describes the encoder without them.
    settings = {key: value for key, value in asdict(config).items() if key not in (*_PLACES, "text")}
    tensors, shape = fitted.model.stored()
    folder.publish_json("privacy.json", fitted.guarantee.to_json())
    folder.publish_text("statement.txt", f"{statement(fitted.guarantee)}\n")
    folder.publish_json("config.json", settings | {"method": method.name})
    weights = fitted.model.weights
    folder.publish_json("reward.json", shape | ({} if weights is None else {"weights": weights.tolist()}))
    folder.publish_tensors(REWARD_FILE, tensors, shape)
