"""The pages on which people label pairs. Each is one HTML file that needs no server and makes no request."""

import base64
import json
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from pdmbrl.data.preferences.pairs import Floats, Segments
from pdmbrl.data.preferences.query_file import Queries
from pdmbrl.rewards.labelling.scenes import Scene
from pdmbrl.tasks.schema import Column, Schema

# Most mail servers take an attachment of this size.
_MOST_PAGE_BYTES = 9_000_000
_MOST_PLOTS, _MOST_PLOTS_BESIDE_A_SCENE = 24, 6
# An axis spans at least this many of its column's spreads, so that a tiny wobble looks tiny.
_NARROWEST_AXIS = 1.0


def labelling_pages(queries: Queries, schema: Schema, scene: Scene | None, goal: str | None) -> list[str]:
    """As few as hold all the pairs."""
    segments, columns = queries.segments, (*schema.observations, *schema.actions)
    spreads = segments.steps[segments.mask()].std(0, dtype=np.float64)
    most = _MOST_PLOTS_BESIDE_A_SCENE if scene else _MOST_PLOTS
    parts: list[list[dict[str, Any]]] = [[]]
    size = 0
    for number in range(len(segments)):
        sides = [
            segments.steps[number, side, :length] for side, length in enumerate(segments.lengths[number])
        ]
        pair = {
            "number": number,
            "lengths": list(map(len, sides)),
            "plots": _plots(sides, columns, spreads, most),
        }
        pair |= {"scene": _drawn(scene, sides, segments)} if scene else {}
        own = len(json.dumps(pair, separators=(",", ":")))
        if parts[-1] and size + own > _MOST_PAGE_BYTES:
            parts, size = [*parts, []], 0
        parts[-1].append(pair)
        size += own
    shared = {
        "queries": queries.name,
        "longest": segments.steps.shape[2],
        "names": [column.name for column in columns],
        "observations": len(schema.observations),
        "scene": scene and {"widths": scene.widths, "seconds": scene.seconds, "ground": scene.has_ground},
        "folds": _case_folds(),
    }
    pages = Environment(loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    template = pages.get_template("page.html")
    return [template.render(goal=goal, data=shared | {"pairs": pairs}) for pairs in parts]


def _plots(
    sides: list[Floats], columns: tuple[Column, ...], spreads: np.ndarray, most: int
) -> list[list[Any]]:
    """For the `most` columns that differ most: the column, its axis, and a byte for each step of a and then
    b.
    """
    shared = min(map(len, sides))
    gaps = np.abs(sides[0][:shared] - sides[1][:shared])
    is_category = np.array([column.is_category for column in columns])
    differences = np.where(is_category, (gaps > 0).mean(0), gaps.mean(0) / np.maximum(spreads, 1e-30))
    both = np.concatenate(sides).astype(np.float64)
    order = np.argsort(-differences, kind="stable")[:most].tolist()
    return [[index, *_axis_and_levels(both[:, index], columns[index], spreads[index])] for index in order]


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


def _names(column: Column, codes: np.ndarray) -> Iterator[str]:
    known = dict(zip(np.array(column.codes, np.float32).tolist(), column.codec.own_values, strict=True))
    for code in codes.tolist():
        value = known.get(code, "other")
        yield str(value)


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
