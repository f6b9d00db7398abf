"""Checks that the GPU works. `torch.cuda.is_available()` only says that one is listed."""

from interp_core.errors import InterpError


def check_gpu(*, required: bool) -> str | None:
    """Run a kernel on the GPU that training would use. This initialises CUDA in the process.

    Returns:
        The GPU's name and free memory, or None if there is no GPU and none is `required`.

    Raises:
        InterpError: A GPU is `required` and there is none, or the kernel fails.
    """
    import torch

    if not torch.cuda.is_available():
        if required:
            raise InterpError(
                f"A GPU is expected, but torch {torch.__version__} finds no GPU. Install a CUDA "
                "build that suits the NVIDIA driver, and check CUDA_VISIBLE_DEVICES."
            )
        return None
    try:
        torch.ones(2, device="cuda").sum().item()
    except RuntimeError as error:
        raise InterpError(
            f"The GPU could not run a kernel: {error} Check that torch {torch.__version__} suits "
            "the GPU and its driver, and that no other process holds the GPU's memory."
        ) from error
    return f"{torch.cuda.get_device_name()}, with {torch.cuda.mem_get_info()[0] >> 30} GiB free."
