"""The clip bound needs real float32 products, whatever the calling program has asked of PyTorch."""

import pytest
import torch

from pdmbrl.privacy.clipping import Clipping
from tests.references import seeded


@pytest.fixture
def lenient_products():
    backends = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    before = [backend.fp32_precision for backend in backends]
    backends[0].fp32_precision, backends[1].fp32_precision = "tf32", "bf16"
    yield backends
    for backend, precision in zip(backends, before, strict=True):
        backend.fp32_precision = precision


def test_the_sum_is_taken_with_tf32_and_autocast_off(lenient_products, monkeypatch):
    seen, product = [], torch.Tensor.baddbmm_

    def watched(*arguments):
        seen.append(
            (*(backend.fp32_precision for backend in lenient_products), torch.is_autocast_enabled("cpu"))
        )
        return product(*arguments)

    monkeypatch.setattr(torch.Tensor, "baddbmm_", watched)
    update, total = torch.randn(1, 1, 64, 64, generator=seeded()), torch.zeros(1, 64, 64)
    with torch.autocast("cpu"):
        Clipping().add([(total,)], [(update,)], torch.ones(1, dtype=torch.bool))
    assert seen == [("ieee", "ieee", False)]
    assert 0.999 < total.double().norm() <= 1
    assert [backend.fp32_precision for backend in lenient_products] == ["tf32", "bf16"]
