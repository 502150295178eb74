"""Finding the kernel's count of memory kills."""

import pytest

from harness.host import count_kills, find_kill_counter

V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("membership", "files", "kills"),
    [
        ("0::/a/b", {f"{V2}/a/b/memory.events": 1, f"{V2}/a/memory.events": 2}, 1),
        ("0::/a/b", {f"{V2}/a/memory.events": 2, "proc/vmstat": 9}, 2),
        ("5:cpu:/\n4:memory:/a\n0::/", {f"{V1}/a/memory.oom_control": 3, f"{V1}/memory.oom_control": 4}, 3),
        ("4:memory:/docker/abc", {f"{V1}/memory.oom_control": 4}, 4),
        ("0::/", {"proc/vmstat": 9}, 9),
        ("", {}, 0),
    ],
    ids=["v2", "v2 parent", "v1", "v1 in a container", "whole host", "nothing"],
)
def test_the_narrowest_counter_is_used(tmp_path, membership, files, kills):
    texts = {name: f"oom_kill_disable 7\noom 8\noom_kill {count}\n" for name, count in files.items()}
    for name, text in {"proc/self/cgroup": membership, **texts}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert count_kills(find_kill_counter(root=tmp_path)) == kills
