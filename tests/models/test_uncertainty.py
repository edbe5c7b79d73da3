import torch

from pdmbrl.models.uncertainty import pairwise
from tests.references import seeded


def test_the_largest_distance_is_found_among_many_members():
    means = torch.randn(21, 30, 4, generator=seeded(0))
    by_row = means.transpose(0, 1)
    torch.testing.assert_close(pairwise(means, means), torch.cdist(by_row, by_row).amax((1, 2)))
