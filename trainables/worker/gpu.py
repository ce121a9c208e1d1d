"""Holds a process to its fraction of a GPU. PyTorch is imported where needed."""

import gc
import os

# What CUDA takes for each process, outside PyTorch's allocator.
CONTEXT_BYTES = 600 * 2**20


def claim(fraction: float) -> str | None:
    """Return the device for stacks, or None for a trial without a GPU. Call before any PyTorch."""
    if not fraction:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves it unset, which shows every card
        return None
    import torch

    if not torch.cuda.is_available():  # a logical GPU, or the worker would have refused
        return "cpu"
    if fraction > 1:
        return "cuda"
    # Ray only counts fractions: it limits no memory.
    context = CONTEXT_BYTES / torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(max(fraction - context, fraction / 2))
    return "cuda"


def restrain_other_libraries(fraction: float) -> None:
    """JAX would take three quarters of the whole card at once, and TensorFlow all of it."""
    if fraction < 1:
        os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", f"{0.75 * fraction:.4f}")
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def card_name() -> str:
    import torch

    return torch.cuda.get_device_name()


def release_memory() -> None:
    import torch

    gc.collect()
    torch.cuda.empty_cache()


def is_out_of_memory(error: Exception) -> bool:
    import torch

    # Outside PyTorch's allocator, CUDA and cuBLAS raise plain errors.
    return isinstance(error, torch.OutOfMemoryError) or any(
        sign in str(error) for sign in ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED")
    )
