import shutil
import subprocess
import sys

import pytest

from cxrjax.runtime.threads import get_cpu_count


def test_core_count_respects_the_cgroup_quota():
    if get_cpu_count() < 2 or not shutil.which("unshare"):
        pytest.skip("needs two cores and Linux's unshare")
    script = 'mount -t tmpfs tmpfs /sys/fs/cgroup && echo 100000 100000 >/sys/fs/cgroup/cpu.max && exec "$@"'
    with_quota = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*with_quota, "true"], capture_output=True).returncode:
        pytest.skip("cannot create a mount namespace")
    command = [
        sys.executable,
        "-c",
        "from cxrjax.runtime.threads import get_cpu_count; print(get_cpu_count())",
    ]
    assert subprocess.check_output([*with_quota, *command], text=True) == "1\n"
