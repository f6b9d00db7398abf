from contextlib import ExitStack
from functools import partial

import pytest
import torch

from interp_core.errors import InputError
from interp_core.runtime import device


def test_cudnn_flags_are_overridden_and_restored(request):
    cudnn = torch.backends.cudnn
    conv = cudnn.conv
    request.addfinalizer(partial(setattr, conv, "fp32_precision", conv.fp32_precision))
    for original, tf32, expected in (("ieee", True, "tf32"), ("tf32", False, "ieee")):
        conv.fp32_precision = original
        cudnn.deterministic = False
        with device.use_cudnn_precision(tf32=tf32):
            assert (conv.fp32_precision, cudnn.deterministic) == (expected, True)
        assert (conv.fp32_precision, cudnn.deterministic) == (original, False)


def test_overlapping_contexts_restore_the_precision():
    """The contexts exit in the order of entry, as those of two threads can."""
    conv = torch.backends.cudnn.conv
    first, second = ExitStack(), ExitStack()
    original = conv.fp32_precision
    first.enter_context(device.use_cudnn_precision(tf32=False))
    second.enter_context(device.use_cudnn_precision(tf32=True))
    assert conv.fp32_precision == "ieee"
    first.close()
    second.close()
    assert conv.fp32_precision == original == "tf32"


def test_batch_size_halves_after_out_of_memory_errors():
    def create_operation(max_batch_size):
        def double_batch(batch):
            if len(batch) > max_batch_size:
                raise torch.OutOfMemoryError
            return 2 * batch

        return lambda: device.apply_in_batches(double_batch, torch.arange(300))

    assert torch.equal(device.retry_on_out_of_memory(create_operation(40)), 2 * torch.arange(300))
    assert device.choose_batch_size(torch.zeros(1)) == 256
    with pytest.raises(InputError, match="shard_size"):
        device.retry_on_out_of_memory(create_operation(0))
