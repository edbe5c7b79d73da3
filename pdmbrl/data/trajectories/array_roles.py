"""The roles of named arrays. A path such as `obs/speed` names an array inside a group or a mapping."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pdmbrl.common.errors import UserError
from pdmbrl.data.people import Sign, sign_of
from pdmbrl.data.roles import VECTOR_ROLES, Roles, natural_key, role_of_key, usual_role
from pdmbrl.data.trajectories.layout import Layout


def array_roles(source: str, names: Iterable[str], layout: Layout) -> Roles:
    """A vector may be one array, the arrays of a group, or arrays named as columns are: `obs_0`, `obs_1`."""
    paths = list(names)
    mapped = _mapped_names(layout)
    groups: dict[str, list[str]] = {}
    for path in paths:
        top, nested, rest = path.partition("/")
        if not nested or any("/" in name and name.partition("/")[0] == top for name in mapped):
            groups[path] = [path]
        elif top in mapped or plain_role(top, {}) in VECTOR_ROLES:
            groups.setdefault(top, []).append(path)
    for path in paths:  # The owner may be kept in any group, and among the infos goes by its own name.
        top, _, rest = path.partition("/")
        if top in ("infos", "info") and path not in groups and plain_role(rest, layout.columns) == "user":
            groups.setdefault(rest, [path])
        elif path not in groups and sign_of(path) > (Sign.POSSIBLE if top in groups else Sign.NONE):
            groups[path] = [path]
    roles = layout.roles(source, list(groups), "column" if _are_columns(groups, layout) else "array")
    expanded = {
        role: [path for name in group for path in sorted(groups.get(name, [name]), key=natural_key)]
        for role, group in roles.names.items()
    }
    return replace(roles, names=expanded)


def refuse_sole_owner(source: str, names: Iterable[str], layout: Layout) -> None:
    """`names` hold one value for the whole dataset. A bare `user` or `owner` there is who saved the file."""
    if layout.names_role("user") or layout.reading.lenient:
        return
    if found := [name for name in sorted({*names} - {"user", "owner"}) if sign_of(name) is Sign.IDENTIFIER]:
        raise UserError(
            f"{source} has one {found[0]!r} for all its episodes, so it may be one person's, whom no policy "
            "that is learned from it can hide. Store the owner of each episode, or set columns.user=none."
        )


def plain_role(name: str, columns: Mapping[str, str | Sequence[str]]) -> str | None:
    """The role that `name` has whole, by its spelling or by being named exactly."""
    for key, value in columns.items():
        if name in _parts(value):
            return role_of_key(key)
    found = usual_role(name)
    return found[0] if found and not found[1] else None


def _are_columns(names: Iterable[str], layout: Layout) -> bool:
    """Whether the observations or the actions are there only in parts, such as `obs_0`."""
    found = {role for name in names if (role := usual_role(name))}
    mapped = set(map(role_of_key, layout.columns))
    return any(
        role in ("obs", "action") and role not in mapped and (role, "") not in found for role, _ in found
    )


def _mapped_names(layout: Layout) -> set[str]:
    values = [*layout.columns.values(), layout.valid or ""]
    return {name.lstrip("/") for value in values for name in _parts(value)}


def _parts(value: str | Sequence[str]) -> list[str]:
    return [value, *map(str.strip, value.strip("[]").split(","))] if isinstance(value, str) else list(value)
