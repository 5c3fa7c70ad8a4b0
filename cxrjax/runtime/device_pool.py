"""Concurrent training of folds on the CPU.

Two cores that share one batch synchronise at every batch norm and both repeat Adam's work, so two folds on
one core each are 1.5 times as fast. Folds queue for the devices, which keeps all cores busy to the end.
"""

import queue
from collections.abc import Callable
from concurrent import futures
from dataclasses import replace

import jax

from cxrjax.runtime.devices import Devices


class DevicePool:
    """Equal groups of `devices`, at most `fold_count`. Accelerators, or several hosts, form one group."""

    def __init__(self, devices: Devices, fold_count: int) -> None:
        groups = _group_devices(devices, fold_count)
        self._fold_count = fold_count
        self._concurrent_fold_count = 3 * len(groups) - 1 if len(groups) > 1 else 1
        self._idle_groups: queue.SimpleQueue[Devices] = queue.SimpleQueue()
        for group in groups:
            self._idle_groups.put(group)
        self._executor = futures.ThreadPoolExecutor(len(groups), "devices")

    def submit_task[Result](self, task: Callable[[Devices], Result]) -> futures.Future[Result]:
        """Run `task` on the next idle group. `task` must block until the devices have finished."""

        def run_task() -> Result:
            devices = self._idle_groups.get()
            try:
                return task(devices)
            finally:
                self._idle_groups.put(devices)

        return self._executor.submit(run_task)

    def run_local_task[Result](self, task: Callable[[Devices], Result]) -> Result:
        """Return the result of `task` on this host's members of the next idle group."""
        return self.submit_task(lambda devices: task(devices.local)).result()

    def map_folds[Result](self, train_fold: Callable[[int], Result]) -> list[Result]:
        """Call `train_fold` with each fold's index. An error or Ctrl-C stops the rest at their next task."""
        with futures.ThreadPoolExecutor(self._concurrent_fold_count, "fold") as fold_executor:
            fold_futures = [fold_executor.submit(train_fold, index) for index in range(self._fold_count)]
            try:
                for future in futures.as_completed(fold_futures):
                    future.result()
            except BaseException:
                for executor in (fold_executor, self._executor):
                    executor.shutdown(wait=False, cancel_futures=True)
                raise
        return [future.result() for future in fold_futures]


def _group_devices(devices: Devices, max_count: int) -> list[Devices]:
    if not devices.on_cpu or jax.process_count() > 1:
        return [devices]
    if max_count >= len(devices):
        return devices.split_cores(max_count)
    count = max(divisor for divisor in range(1, max_count + 1) if len(devices) % divisor == 0)
    return [replace(devices, members=devices.members[index::count]) for index in range(count)]
