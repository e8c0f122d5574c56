"""Running a kernel over chunks of cases, on every core that this process may use."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")

# Some milliseconds of work: long beside Python's overhead, short enough for a prompt Ctrl-C.
_OPERATIONS_PER_CHUNK = 4_000_000
_MOST_CASES_PER_CHUNK = 8192


def thread_count() -> int:
    """Return CP4GEN_THREADS, or else the cores of this process's affinity, as Slurm sets it."""
    if setting := os.environ.get("CP4GEN_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise ValueError(f"CP4GEN_THREADS must be a positive whole number, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def chunk_size(cost_per_case: float) -> int:
    """Return the cases in a chunk; the cost is in arithmetic operations."""
    return int(min(max(_OPERATIONS_PER_CHUNK / max(cost_per_case, 1), 1), _MOST_CASES_PER_CHUNK))


def map_chunks(work: Callable[[slice], Result], n_cases: int, cost_per_case: float) -> list[Result]:
    """Return `work` of each run of cases, in order."""
    size = chunk_size(cost_per_case)
    chunks = [slice(start, min(start + size, n_cases)) for start in range(0, n_cases, size)]
    threads = min(thread_count(), len(chunks))
    if threads <= 1:
        return [work(chunk) for chunk in chunks]
    # A pool for each call leaves no threads behind for a fork to lose.
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, chunks))
    finally:
        pool.shutdown(cancel_futures=True)
