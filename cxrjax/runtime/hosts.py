"""Training on several hosts through `jax.distributed`. With one host, these only call their function.

Each host prepares the data in its own cache, and reads only its shard of each batch. Only host 0 writes the
run directory.
"""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from numpy.typing import NDArray

from cxrjax.runtime.rendezvous import wait_for_hosts
from studystats.common.errors import InputError
from studystats.common.progress import Progress


@dataclass(frozen=True)
class Hosts:
    """Several processes that train together.

    Attributes:
        coordinator: The HOST:PORT at which the process of `index` 0 listens.
        count: The number of processes.
        index: This process's number, from 0.
    """

    coordinator: str
    count: int
    index: int

    def __post_init__(self) -> None:
        host, _, port = self.coordinator.rpartition(":")
        if not (host and port.isdecimal() and 0 < int(port) < 2**16):
            raise InputError(f"--coordinator takes HOST:PORT, not '{self.coordinator}'.")
        if not 0 <= self.index < self.count:
            raise InputError(f"--host-index must be from 0 to {self.count - 1}.")


def join_hosts(hosts: Hosts, progress: Progress) -> None:
    """Connect this process to the other `hosts`, once. `progress` is told which are missing."""
    if jax.distributed.is_initialized():
        return
    rendezvous = wait_for_hosts(hosts.coordinator, hosts.count, hosts.index, progress)
    # The preemption service replaces the SIGTERM handler with one that only records the signal.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        hosts.coordinator,
        hosts.count,
        hosts.index,
        cluster_detection_method="deactivate",
        # JAX would listen on every interface.
        coordinator_bind_address=rendezvous.bind_address,
    )
    if rendezvous.loopback_hosts and jax.default_backend() == "cpu":
        indices = ", ".join(map(str, rendezvous.loopback_hosts))
        raise InputError(
            f"The host name of --host-index {indices} resolves to a loopback address there, so JAX's CPU "
            "collectives cannot connect. In /etc/hosts there, map the name to the host's network address."
        )


def is_primary() -> bool:
    """Return whether this is the host that writes the run directory."""
    return jax.process_index() == 0


def get_local_shard(array: NDArray[Any]) -> NDArray[Any]:
    """Return this host's rows of `array`, whose length is a multiple of the host count."""
    return np.split(array, jax.process_count())[jax.process_index()]


def broadcast_from_primary[Result](function: Callable[[], Result]) -> Result:
    """Call `function` on the primary host, and return its result or raise its `InputError` on every host."""
    if jax.process_count() == 1:
        return function()
    try:
        outcome: object = function() if is_primary() else None
    except InputError as error:
        outcome = InputError(str(error))
    message = np.frombuffer(pickle.dumps(outcome), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    received = multihost_utils.broadcast_one_to_all(np.resize(message, size))
    result = pickle.loads(np.asarray(received, np.uint8).tobytes())
    if isinstance(result, InputError):
        raise result
    return result


def is_true_on_all_hosts(condition: bool) -> bool:
    """Return whether `condition` is true on every host."""
    return (
        condition
        if jax.process_count() == 1
        else multihost_utils.process_allgather(np.bool_(condition)).all()
    )


def map_across_hosts[Arrays](
    function: Callable[[NDArray[np.intp]], Arrays], indices: NDArray[np.intp]
) -> Arrays:
    """Return the arrays `function(indices)` on every host, each host having computed its shard."""
    count = jax.process_count()
    if count == 1:
        return function(indices)
    shard = function(get_local_shard(np.resize(indices, -(-len(indices) // count) * count)))
    gathered = multihost_utils.process_allgather(shard, tiled=True)
    return jax.tree.map(lambda array: array[: len(indices)], gathered)
