"""The check that a GPU worker runs before it takes work."""

import pytest
import torch

from flows.orchestration.gpu_check import check_gpu

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA is not available.")


def test_a_working_gpu_passes_and_is_named():
    assert check_gpu(required=True).startswith(torch.cuda.get_device_name())
