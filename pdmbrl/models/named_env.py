"""The environment that a release names, and whether its module may be imported."""

import gymnasium as gym

from pdmbrl.common.errors import UserError
from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.origins import own_env


def without_module(env_id: str) -> str:
    return env_id.rpartition(":")[2]


def trusted_env(folder: RunFolder, stated: str | None, named: str | None = None) -> str | None:
    """The id under which to make the environment `stated`, which the release in `folder` names.

    Making `module:Id` imports the module. So it is given back only if the user has `named` it, now or for a
    run of their own. They may also name the same environment in another module, or in none.
    """
    if stated is None:
        return None
    registered = without_module(stated)
    if named is not None and without_module(named) == registered:
        return named
    if stated == registered:
        return stated
    if (own := own_env(folder)) is not None and without_module(own) == registered:
        return own
    if registered in gym.registry:
        return registered
    raise UserError(
        f"{folder.path} names the environment {stated}, and making it would run the code of the module "
        f"{stated.partition(':')[0]}, which you have not named. If you trust that module, give env={stated}."
    )
