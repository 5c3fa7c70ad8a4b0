import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cxrjax.runtime import rendezvous
from studystats.common.errors import InputError
from studystats.common.progress import SILENT, Progress

# Joins the other host, sums one number from each, and optionally sleeps.
HOST_SCRIPT = """
import sys, time
import numpy as np
from jax.experimental import multihost_utils
from cxrjax.runtime.hosts import Hosts, join_hosts
from studystats.common.progress import TerminalProgress

coordinator, index, sleep_seconds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
join_hosts(Hosts(coordinator, 2, index), TerminalProgress())
print("sum", multihost_utils.process_allgather(np.int32(index + 1)).sum(), flush=True)
time.sleep(sleep_seconds)
"""
# Two network namespaces joined by a veth pair, each with its own host name and /etc/hosts.
NAMESPACE_SCRIPT = """
set -e
mount -t tmpfs tmpfs /run
ip netns add host0
ip netns add host1
ip link add name eth0 netns host0 type veth peer name eth0 netns host1
for index in 0 1; do
    ip -n host$index address add 10.0.0.1$index/24 dev eth0
    ip -n host$index link set eth0 up
    ip -n host$index link set lo up
    nsenter --net=/run/netns/host$index unshare --mount --uts sh -ec '
        hostname host$0; mount --bind hosts$0 /etc/hosts; exec "$@"' $index "$@" $index 0 >log$index 2>&1 &
done
wait
"""
UNSHARE = ["unshare", "--map-root-user", "--mount", "--net", "--pid", "--fork", "--kill-child"]


class RecordedProgress(Progress):
    def __init__(self) -> None:
        self.messages: list[str] = []

    def log_message(self, text: str) -> None:
        self.messages.append(text)


@pytest.fixture(autouse=True)
def use_one_cpu_device(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")


@pytest.fixture
def coordinator():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def run_in_namespaces(tmp_path):
    """A function from the two hosts' /etc/hosts to their outputs, with `first:8476` as the coordinator."""

    def run_command(hosts_files, command):
        for index, text in enumerate(hosts_files):
            (tmp_path / f"hosts{index}").write_text(f"127.0.0.1 localhost\n{text}\n")
        script = [*UNSHARE, "sh", "-c", NAMESPACE_SCRIPT, "sh", *command]
        subprocess.run(script, cwd=tmp_path, timeout=120, capture_output=True, check=True)
        return [(tmp_path / f"log{index}").read_text() for index in range(2)]

    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        pytest.skip("needs Linux with unshare, nsenter and ip")
    try:
        outputs = run_command(["", ""], ["echo"])
    except subprocess.CalledProcessError as error:
        outputs = [error.stderr.decode()]
    if outputs != ["0 0\n", "1 0\n"]:
        pytest.skip(f"cannot create network namespaces: {outputs[0].strip()}")
    return lambda *hosts_files: run_command(hosts_files, [sys.executable, "-c", HOST_SCRIPT, "first:8476"])


def test_coordinator_is_reachable_when_its_name_is_loopback_locally(run_in_namespaces):
    outputs = run_in_namespaces("127.0.1.1 first\n10.0.0.10 host0", "10.0.0.10 first\n10.0.0.11 host1")
    assert all("sum 3" in output for output in outputs), outputs
    assert "every interface" in outputs[0]


def test_cpu_hosts_whose_own_name_is_loopback_are_reported(run_in_namespaces):
    outputs = run_in_namespaces("127.0.1.1 first host0", "10.0.0.10 first\n127.0.1.1 host1")
    assert all("--host-index 0, 1 resolves to a loopback address" in output for output in outputs), outputs


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "::1", "10.0.0.10"])
def test_explicit_addresses_are_not_widened(name):
    assert rendezvous.get_bind_name(name) == name


def test_timeout_names_the_missing_hosts_on_every_host(coordinator, monkeypatch):
    monkeypatch.setattr(rendezvous, "TIMEOUT_SECONDS", 3)
    progress = RecordedProgress()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(rendezvous.wait_for_hosts, coordinator, 4, 0, progress)
        third = threads.submit(rendezvous.wait_for_hosts, coordinator, 4, 2, SILENT)
        mismatched = threads.submit(rendezvous.wait_for_hosts, coordinator, 2, 1, SILENT)
    for host in (first, third):
        with pytest.raises(InputError, match="No connection from --host-index 1, 3 after 3 s"):
            host.result()
    with pytest.raises(InputError, match="--hosts is 2 here, but 4 on host 0"):
        mismatched.result()
    assert progress.messages == [
        f"Waiting for --host-index {indices}, for up to 3 s." for indices in ("1, 2, 3", "1, 3")
    ]


def test_duplicate_index_is_rejected(coordinator, monkeypatch):
    monkeypatch.setattr(rendezvous, "TIMEOUT_SECONDS", 2)
    with ThreadPoolExecutor() as threads:
        hosts = [threads.submit(rendezvous.wait_for_hosts, coordinator, 3, i, SILENT) for i in (0, 1, 1)]
    assert sum("already has --host-index 1" in str(host.exception()) for host in hosts) == 1


def test_missing_coordinator_and_occupied_port_are_input_errors(coordinator, monkeypatch):
    monkeypatch.setattr(rendezvous, "TIMEOUT_SECONDS", 0)
    with pytest.raises(InputError, match=f"Cannot reach host 0 at {coordinator}"):
        rendezvous.wait_for_hosts(coordinator, 2, 1, SILENT)
    address = "127.0.0.1", int(coordinator.split(":")[1])
    with socket.create_server(address), pytest.raises(InputError, match=f"Cannot listen on {coordinator}"):
        rendezvous.wait_for_hosts(coordinator, 2, 0, SILENT)


def test_sigterm_stops_a_host(coordinator):
    command = [sys.executable, "-c", HOST_SCRIPT, coordinator]
    hosts = [subprocess.Popen([*command, index, "120"], stdout=subprocess.PIPE, text=True) for index in "01"]
    try:
        assert "sum 3\n" in hosts[1].stdout
        hosts[1].terminate()
        assert hosts[1].wait(10) == -signal.SIGTERM
    finally:
        for host in hosts:
            host.kill()
            host.communicate()
