"""Where TensorFlow gets the memory of its tensors on a CPU."""

import os
from pathlib import Path

# The pool grows on demand, but would refuse to pass 64 GB.
LIMIT_MB = 2**24


def pool_tensor_memory() -> None:
    """Takes effect only before TensorFlow makes its first tensor.

    Without a pool, Linux maps and zeroes each large tensor anew, which can be a third of a training
    step. On a processor with VNNI, TensorFlow turns on oneDNN, which has a pool of its own.
    """
    cpu = Path("/proc/cpuinfo")
    if cpu.is_file() and "vnni" not in cpu.read_text():
        os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
        os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(LIMIT_MB))
