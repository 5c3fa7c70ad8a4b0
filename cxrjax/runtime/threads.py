"""Work on every core. Pillow, hashlib, NumPy and XLA release the GIL, so threads suffice."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import islice

from threadpoolctl import ThreadpoolController

# Each may hold a full-size radiograph, and beyond this many they wait for the GIL anyway.
MAX_THREADS = 16


@functools.cache
def get_cpu_count() -> int:
    """Return the number of cores that this process may use, given its affinity and any container's quota."""
    import joblib

    return joblib.cpu_count()


@functools.cache
def _get_executor() -> tuple[ThreadPoolExecutor, int]:
    thread_count = min(get_cpu_count(), MAX_THREADS)
    return ThreadPoolExecutor(thread_count, thread_name_prefix="decode"), thread_count


_get_thread_pools = functools.cache(ThreadpoolController)


def limit_blas_threads() -> AbstractContextManager[object]:
    """Give BLAS one thread in the context. After a call, its others spin on cores that have other work."""
    return _get_thread_pools().limit(limits=1, user_api="blas")


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` of each of `items`, in order."""
    executor, thread_count = _get_executor()
    # Dispatching single small images would cost as much as decoding them.
    size = max(1, len(items) // (4 * thread_count))
    chunks = [items[start : start + size] for start in range(0, len(items), size)]
    return [
        result for chunk in executor.map(lambda chunk: list(map(function, chunk)), chunks) for result in chunk
    ]


def prefetch_results[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], depth: int
) -> Iterator[Result]:
    """Yield `function` of each of `items`, which one background thread computes up to `depth` items ahead."""
    executor = ThreadPoolExecutor(1, "prefetch")
    futures = (executor.submit(function, item) for item in items)
    try:
        pending = collections.deque(islice(futures, depth))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
