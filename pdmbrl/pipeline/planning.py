"""A run's count and the division of its budget, made once and then kept in its checkpoint."""

from collections.abc import Callable, Sequence

from pdmbrl.common.errors import begun_by_another_version
from pdmbrl.privacy.budget import Budget, Request
from pdmbrl.privacy.events import Event
from pdmbrl.runs.folder import RunFolder


def plan_budget(
    budget: Budget,
    units: int,
    delta_for: Callable[[float], float],
    requests_for: Callable[[float], Sequence[Request]],
    folder: RunFolder | None,
) -> float:
    """Charge all of the run's mechanisms to `budget`. Returns the noised number of `units`.

    That count needs no delta, so the budget's delta follows from it, as the requests do.
    """
    saved = folder.load_checkpoint("plan") if folder else None
    count: float = saved[1]["noised_count"] if saved else budget.release_count(units)
    budget.delta, requests = delta_for(count), requests_for(count)
    if saved and folder:
        budget.charge(*map(Event.from_json, saved[1]["events"]))
        if not set(budget.plans()) >= {request.name for request in requests}:
            raise begun_by_another_version(folder.path)
        return count
    budget.divide(requests)
    if folder:
        events = [event.to_json() for event in budget.events]
        folder.save_checkpoint("plan", {}, {"noised_count": count, "events": events})
    return count
