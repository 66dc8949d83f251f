"""Make a job see a host or a control group that has little memory left."""

import subprocess

import pytest

# Each leaves the job 2 MB.
LIMITS = {
    "host": "echo 'MemAvailable:   1953 kB' > meminfo && mount --bind meminfo /proc/meminfo",
    "control group": """
        mount -t tmpfs none /sys/fs/cgroup && (cd /sys/fs/cgroup && mkdir memory &&
        echo 9000000 | tee memory.max > memory/memory.limit_in_bytes &&
        printf 'anon_thp 0\\nanon 4000000\\nfile 9000000\\nshmem 3000000\\n' > memory.stat &&
        printf 'total_rss 4000000\\ntotal_shmem 3000000\\n' > memory/memory.stat)""",
}


def prefix(limit, folder):
    """The words that run a command under that limit, in a mount namespace of its own."""
    apart = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*apart, LIMITS[limit]], cwd=folder).returncode:
        pytest.skip("needs the right to make a mount namespace")
    return [*apart, LIMITS[limit] + ' && exec "$@"', "-"]
