"""Finds GPUs, and holds a process to its fraction of one. PyTorch is imported where needed."""

import gc
import json
import os

# What CUDA takes for each process, outside PyTorch's allocator.
CONTEXT_BYTES = 600 * 2**20


def card_sizes() -> list[int]:
    """The bytes of each card that this process's PyTorch can use."""
    import torch

    cards = range(torch.cuda.device_count()) if torch.cuda.is_available() else ()
    return [torch.cuda.get_device_properties(card).total_memory for card in cards]


def free_card_bytes() -> list[int]:
    """What other programs leave of each card. Raises if PyTorch cannot compute on one."""
    import torch

    free = []
    for card in range(len(card_sizes())):
        torch.ones(1, device=f"cuda:{card}").item()
        free.append(torch.cuda.mem_get_info(card)[0])
    return free


def claim(fraction: float) -> str | None:
    """Return the device for stacks, or None for a trial without a GPU. Call before any PyTorch."""
    if not fraction:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves it unset, which shows every card
        return None
    import torch

    if not torch.cuda.is_available():  # a logical GPU; the driver warns
        return "cpu"
    # Ray only counts fractions: it limits no memory.
    torch.cuda.set_per_process_memory_fraction(max(fraction - CONTEXT_BYTES / card_sizes()[0], 0.0))
    return "cuda"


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


if __name__ == "__main__":
    print(json.dumps(free_card_bytes()))
