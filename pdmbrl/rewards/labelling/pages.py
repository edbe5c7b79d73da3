"""The pages on which people label pairs. Each is one HTML file that needs no server and makes no request."""

import base64
import json
import sys
from collections.abc import Iterator
from functools import cache
from math import isfinite
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from pdmbrl.data.preferences.pairs import Floats, Segments
from pdmbrl.data.preferences.query_file import Queries
from pdmbrl.rewards.labelling.drawing import Endings
from pdmbrl.rewards.labelling.scenes import Scene
from pdmbrl.tasks.schema import Column, Schema

# Most mail servers take an attachment of this size.
_MOST_PAGE_BYTES = 9_000_000
_MOST_PLOTS, _MOST_IN_A_TABLE, _MOST_BESIDE_A_SCENE = 24, 16, 6
# Segments are shown as tables if most of them have no more steps than this.
_MOST_ROWS = 20
# A model lets even an age drift. A number that moves by less than this share of its spread counts as fixed.
_WOBBLE = 0.3
# An axis spans at least this many of its column's spreads, so that a tiny wobble looks tiny.
_NARROWEST_AXIS = 1.0


def labelling_pages(
    queries: Queries,
    endings: Endings,
    schema: Schema,
    names: list[str],
    scene: Scene | None,
    goal: str | None,
) -> list[str]:
    """As few as hold all the pairs. `names` are those of the observations, and then of the actions."""
    segments, columns = queries.segments, (*schema.observations, *schema.actions)
    spreads = segments.steps[segments.mask()].std(0, dtype=np.float64)
    is_tabled = scene is None and np.median(segments.lengths) <= _MOST_ROWS
    most = _MOST_BESIDE_A_SCENE if scene else _MOST_IN_A_TABLE if is_tabled else _MOST_PLOTS
    decimals, outcomes = _decimals(spreads), _outcomes(endings.rewards)
    parts: list[list[dict[str, Any]]] = [[]]
    size = 0
    for number in range(len(segments)):
        sides = [
            segments.steps[number, side, :length] for side, length in enumerate(segments.lengths[number])
        ]
        pair = {
            "number": number,
            "lengths": list(map(len, sides)),
            "ends": endings.terminated[number].tolist(),
            "outcomes": outcomes[number],
        }
        shown = _most_different(sides, columns, spreads)[:most]
        if is_tabled:
            pair["table"] = [
                [index, *_cells(sides, endings, number, index, columns[index], decimals[index])]
                for index in sorted(shown)
            ]
        else:
            both = np.concatenate(sides).astype(np.float64)
            pair["plots"] = [[i, *_axis_and_levels(both[:, i], columns[i], spreads[i])] for i in shown]
        pair |= {"scene": _drawn(scene, sides, segments)} if scene else {}
        own = len(json.dumps(pair, separators=(",", ":")))
        if parts[-1] and size + own > _MOST_PAGE_BYTES:
            parts, size = [*parts, []], 0
        parts[-1].append(pair)
        size += own
    shared = {
        "queries": queries.name,
        "longest": segments.steps.shape[2],
        "names": names,
        "decimals": decimals,
        "wobbles": (_WOBBLE * spreads).tolist(),
        "outcome": _outcome_name(schema),
        "observations": len(schema.observations),
        "scene": scene and {"widths": scene.widths, "seconds": scene.seconds, "ground": scene.has_ground},
        "folds": _case_folds(),
    }
    pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = pages.get_template("page.html")
    return [template.render(goal=goal, data=shared | {"pairs": pairs}) for pairs in parts]


def _outcome_name(schema: Schema) -> str:
    if schema.outcome is None:
        return "last reward"
    return f"{schema.outcome} plus last reward" if schema.step_rewards else schema.outcome


def _most_different(sides: list[Floats], columns: tuple[Column, ...], spreads: np.ndarray) -> list[int]:
    shared = min(map(len, sides))
    gaps = np.abs(sides[0][:shared] - sides[1][:shared])
    is_category = np.array([column.is_category for column in columns])
    differences = np.where(is_category, (gaps > 0).mean(0), gaps.mean(0) / np.maximum(spreads, 1e-30))
    return list(np.argsort(-differences, kind="stable").tolist())


def _decimals(spreads: np.ndarray) -> list[int]:
    """Enough to tell values apart that differ by a third of their column's spread or more."""
    return list(np.ceil(-np.log10(np.where(spreads > 0, spreads / 3, 0.01))).clip(0, 9).astype(int).tolist())


def _outcomes(rewards: Floats) -> list[list[str | None]]:
    known = rewards[np.isfinite(rewards)]
    (decimals,) = _decimals(np.array([known.std() / 3 if len(known) else 0.0]))
    return [
        [f"{each:z,.{decimals}f}" if isfinite(each) else None for each in row] for row in rewards.tolist()
    ]


def _cells(
    sides: list[Floats], endings: Endings, number: int, index: int, column: Column, decimals: int
) -> Iterator[list[Any]]:
    """One column of a and then of b. An observation also has the value that the last action led to."""
    for side, steps in enumerate(sides):
        values = steps[:, index]
        if not endings.terminated[number, side]:
            values = np.append(values, endings.observations[number, side, index : index + 1])
        yield _names(column, values) if column.is_category else values.astype(float).round(decimals).tolist()


def _axis_and_levels(values: np.ndarray, column: Column, spread: float) -> tuple[list[Any], str]:
    """A number's axis is its two ends. A category's lists the names that occur."""
    if column.is_category:
        codes, places = np.unique(values, return_inverse=True)
        names = [*_names(column, codes[:255]), *["(others)"] * (len(codes) > 255)]
        return names, _packed(places)
    middle = (values.min() + values.max()) / 2
    half = max(values.max() - middle, _NARROWEST_AXIS * spread / 2) or max(abs(middle), 1.0) / 10
    # Rounded outwards, so that the labels are the axis's true ends.
    step = 10.0 ** (np.floor(np.log10(half)) - 1)
    low, high = (
        float(f"{end * step:.12g}")
        for end in (np.floor((middle - half) / step), np.ceil((middle + half) / step))
    )
    return [low, high], _packed(255 * (values - low) / (high - low))


def _names(column: Column, codes: np.ndarray) -> list[str]:
    return ["other" if value is None else str(value) for value in column.values_of(codes)]


def _drawn(scene: Scene, sides: list[Floats], segments: Segments) -> dict[str, Any]:
    """One square view for both sides, each line's ends within it, and how far each side has travelled."""
    points = scene.lines(np.concatenate(sides)[:, : segments.observation_dim])
    flat = np.vstack([points.reshape(-1, 2), [[0, 0]]])
    if not scene.has_ground:  # So that a pivot stays in the middle.
        flat = np.vstack([flat, -flat, flat[:, ::-1], -flat[:, ::-1]])
    size = float(np.ptp(flat, axis=0).max() + 2 * max(scene.widths))
    corner = (flat.min(0) + flat.max(0) - size) / 2
    drawn = {"view": np.round([*corner, size], 3).tolist(), "points": _packed(255 * (points - corner) / size)}
    if scene.speed_column is None:
        return drawn
    steps = (np.append(0, side[:-1, scene.speed_column]) for side in sides)
    return drawn | {
        "travel": [np.rint(100 * scene.seconds * np.cumsum(each)).astype(int).tolist() for each in steps]
    }


def _packed(levels: np.ndarray) -> str:
    return base64.b64encode(np.rint(levels).clip(0, 255).astype(np.uint8).tobytes()).decode()


@cache
def _case_folds() -> dict[str, str]:
    """Where folding a letter's case is not lowering it. With these, the page tells names apart as `reward`
    does.
    """
    letters = map(chr, range(min(sys.maxunicode, 0x1FFFF)))
    return {letter: letter.casefold() for letter in letters if letter.casefold() != letter.lower()}
