import math

import pytest

torch = pytest.importorskip("torch")

from ugvseg.training.lidar import compute_set_loss  # noqa: E402


@pytest.mark.parametrize(("label", "expected"), [(1, -math.log(0.2)), (2, -2 * math.log(0.2 + 0.3))])
def test_set_loss_is_the_weighted_negative_log_probability_of_the_allowed_classes(label, expected):
    logits = torch.tensor([[0.2, 0.3, 0.5]]).log()
    allowed_classes = torch.tensor([[0.0, 0, 0], [1, 0, 0], [1, 1, 0]])
    loss = compute_set_loss(logits, torch.tensor([label]), allowed_classes, torch.tensor([1.0, 1, 2]))
    assert loss.item() == pytest.approx(expected)
