import signal
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from pdmbrl.runs.folder import RunFolder
from pdmbrl.runs.interrupts import deferred_interrupts, interrupt_pending
from pdmbrl.runs.journal import Journal


def in_tensorboard(folder: RunFolder) -> list[tuple[int, float]]:
    events = EventAccumulator(str(folder.tensorboard / "model")).Reload()
    return [(event.step, event.value) for event in events.Scalars("loss")]


def test_only_checkpointed_rounds_reach_tensorboard(tmp_path: Path) -> None:
    folder = RunFolder.create(tmp_path)
    journal = Journal(folder, "model")
    journal.log(1, {"loss": 0.5})
    assert not list(folder.tensorboard.iterdir())
    journal.save(1, {"w": torch.ones(2)}, {"phase": "a"})
    journal.log(2, {"loss": 0.25})  # lost in a crash
    assert in_tensorboard(folder) == [(1, 0.5)]

    resumed = Journal(folder, "model")
    restored = resumed.restore()
    assert restored is not None
    assert (restored[0], restored[2]) == (1, {"phase": "a"})
    resumed.log(2, {"loss": 0.125})
    resumed.save(2, {}, {})
    assert in_tensorboard(folder) == [(1, 0.5), (2, 0.125)]
    assert Journal(folder, "model").history() == {"loss": [(1, 0.5), (2, 0.125)]}


def test_ctrl_c_saves_before_it_stops(tmp_path: Path) -> None:
    folder = RunFolder.create(tmp_path)
    journal = Journal(folder, "model")

    def train() -> None:
        for step in range(10):
            if step == 3:
                signal.raise_signal(signal.SIGINT)
            if journal.due():
                journal.save(step, {}, {})

    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        train()
    assert Journal(folder, "model").restore() == (3, {}, {})
    assert not interrupt_pending()


def test_a_second_ctrl_c_stops_at_once() -> None:
    reached = []

    def press_twice() -> None:
        for press in (1, 2):
            signal.raise_signal(signal.SIGINT)
            reached.append(press)

    with pytest.raises(KeyboardInterrupt), deferred_interrupts():
        press_twice()
    assert reached == [1]
