import pytest
import torch

from tests.support.pretend import runtime
from tests.support.pretend.tensors import PretendTensors


@pytest.fixture
def card(monkeypatch, tmp_path):
    """A pretend GPU. Writing a file in its `folder` sets a field."""
    card = runtime.PretendGpu(tmp_path)
    runtime.install(card, monkeypatch.setattr)
    torch.manual_seed(0)
    with PretendTensors(card):
        yield card
