"""SAC fed from a replay buffer of model rollouts."""

from collections.abc import Callable

import torch
from torch import Tensor

from pdmbrl.common.compute import Compute
from pdmbrl.config.recipe import PolicyRecipe
from pdmbrl.policy.rollouts import Batch
from pdmbrl.policy.sac import Sac

LoggedRows = Callable[[int, torch.Generator], Tensor]


class ReplayedSac:
    """`logged` gives rows of real data, which only non-private MOPO has."""

    updates_per_batch = 250

    def __init__(
        self,
        states: int,
        choices: int,
        recipe: PolicyRecipe,
        compute: Compute,
        seed: int,
        logged: LoggedRows | None,
    ) -> None:
        self._sac, self._logged = Sac(states, choices, recipe, compute, seed), logged
        self.actor = self._sac.actor
        self._rows = torch.zeros(recipe.buffer_size, 2 * states + choices + 2, device=compute.device)
        self._added = torch.zeros((), dtype=torch.int64)

    def state(self) -> dict[str, Tensor]:
        return self._sac.state() | {"rows": self._rows, "added": self._added}

    def learn(self, batch: Batch, updates: range, generator: torch.Generator) -> dict[str, Tensor]:
        sac, recipe, device = self._sac, self._sac.recipe, self._rows.device
        gains, discounts, following = several_step_returns(batch, recipe.return_steps)
        rows = torch.cat([batch.states, batch.choices, gains[..., None], discounts[..., None], following], -1)
        filled = self._add(rows.flatten(0, 1))
        from_log = round(recipe.batch_size * recipe.logged_share) if self._logged else 0
        places = torch.randint(filled, (len(updates), recipe.batch_size), generator=generator, device=device)
        batches = self._rows.index_select(0, places.flatten()).unflatten(0, places.shape)
        if self._logged and from_log:
            batches[:, :from_log] = self._logged(len(updates) * from_log, generator).unflatten(
                0, (-1, from_log)
            )
        noises = torch.randn(
            len(updates), sac.choices, 2 * recipe.batch_size, generator=generator, device=device
        )
        for update, rows, noise in zip(updates, batches, noises, strict=True):
            sac.update(rows, noise, recipe.pace(update))
        return {"value": sac.mean_value, "temperature": sac.log_temperature.exp()}

    def _add(self, rows: Tensor) -> int:
        """Write over the oldest rows, and say how many the buffer holds."""
        rows = rows[-len(self._rows) :]
        places = (torch.arange(len(rows)) + self._added) % len(self._rows)
        self._rows[places.to(rows.device)] = rows
        self._added += len(rows)
        return min(int(self._added), len(self._rows))


def several_step_returns(batch: Batch, steps: int) -> tuple[Tensor, Tensor, Tensor]:
    """Gains, discounts and next states over up to `steps` steps, within the episode and the batch."""
    length = len(batch.gains)
    last = torch.arange(length, device=batch.gains.device)[:, None].expand_as(batch.gains)
    total, factor = batch.gains, batch.discounts
    for _ in range(steps - 1):
        goes_on = ~batch.ended.gather(0, last) & (last + 1 < length)
        last = last + goes_on
        total = total + goes_on * factor * batch.gains.gather(0, last)
        factor = torch.where(goes_on, factor * batch.discounts.gather(0, last), factor)
    return total, factor, batch.following.gather(0, last[..., None].expand_as(batch.following))
