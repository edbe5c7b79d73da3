"""The columns of public logs, matched with those of the private data."""

from pdmbrl.common.errors import UserError
from pdmbrl.config.value_types import Columns
from pdmbrl.data.roles import listed
from pdmbrl.data.trajectories.dataset import Trajectories, reordered
from pdmbrl.tasks.column_names import places_by_name


def categories_of(private: Trajectories, stated: Columns) -> list[str]:
    """What the public logs call the private data's categories, given their own keys, which are `stated`."""
    found = []
    for role, names in (("obs", private.observation_names), ("action", private.action_names)):
        own = stated.get(role, [])
        own = [name.strip() for name in own.strip("[]").split(",")] if isinstance(own, str) else own
        for index, (name, place) in enumerate(zip(names, places_by_name(names, own), strict=True)):
            if name in private.spellings:
                found.append(own[index if place is None else place] if len(own) == len(names) else name)
    return found


def in_order_of(logs: Trajectories, private: Trajectories, stated: Columns, by_place: bool) -> Trajectories:
    """In the private data's order. `by_place` leaves columns where they are unless all names are the same."""

    seen, taken = (
        None if by_place and sorted(own) != sorted(wanted) else _places(logs, role, own, wanted, stated)
        for role, own, wanted in (
            ("obs", logs.observation_names, private.observation_names),
            ("action", logs.action_names, private.action_names),
        )
    )
    return reordered(logs, seen, taken)


def _places(
    logs: Trajectories, role: str, own: tuple[str, ...], wanted: tuple[str, ...], stated: Columns
) -> list[int] | None:
    """None where the columns keep their order, since they have no names to go by."""
    found = places_by_name(wanted, own)
    places = [place for place in found if place is not None]
    if len(places) == len(wanted):
        return places
    is_in_place = all(place in (None, index) for index, place in enumerate(found))
    if is_in_place and (role in stated or _are_nameless(own) or _are_nameless(wanted)):
        return None
    raise UserError(
        f"{logs.source} has the columns {listed(own)}, but the private data has {listed(wanted)}. Rename "
        f"them, or list them in the private data's order with public.columns.{role}."
    )


def _are_nameless(names: tuple[str, ...]) -> bool:
    """A lone column, or numbered ones such as obs_0 and obs_1."""
    return len({name.rstrip("0123456789") for name in names}) <= 1
