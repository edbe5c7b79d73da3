"""Threads that wait must leave their cores to others, and that must change no result."""

import resource
import sys

import pytest
import torch
from threadpoolctl import threadpool_info

from pdmbrl.common.cores import shared_cores
from tests.references import seeded

STEPS = 50


@pytest.fixture(autouse=True)
def _two_threads(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.skipif(sys.platform != "linux", reason="it is GNU OpenMP that spins")
def test_a_thread_sleeps_between_two_operations():
    values = torch.zeros(1 << 17)
    with shared_cores():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        for _ in range(STEPS):
            values.add_(1)
            sum(range(10_000))
        sleeps = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before
    assert sleeps > STEPS / 2


def test_results_and_the_callers_settings_stay_as_they_were():
    values = torch.randn(512, 512, generator=seeded())
    alone, settings = (values @ values).sum(), threadpool_info()
    with shared_cores():
        assert torch.get_num_threads() == 2
        assert (values @ values).sum() == alone
    assert threadpool_info() == settings
