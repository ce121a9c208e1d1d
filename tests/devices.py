"""Where stacks are tested: on CPU tensors always, and on a card where there is one."""

import pytest
import torch

from trainables.contract import Context

torch.set_num_threads(1)  # on tensors this small, threads only wait for each other

needs_card = pytest.mark.card
DEVICES = ["cpu", pytest.param("cuda", marks=needs_card)]


class OnDevice(Context):
    def __init__(self, device):
        self.stack_device = device
