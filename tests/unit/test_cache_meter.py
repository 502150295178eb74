"""A cache that is slow to walk is walked once, and then followed by the disk's free space."""

from types import SimpleNamespace

from harness.environment.cache import budget


def test_only_a_slow_walk_is_reused_and_only_for_a_while(tmp_path, monkeypatch):
    world = SimpleNamespace(now=0.0, walk_takes=0.1, size=500, free=1000)

    def walk(_):
        world.now += world.walk_takes
        return world.size

    monkeypatch.setattr(budget, "disk_usage", walk)
    monkeypatch.setattr(budget, "shutil", SimpleNamespace(disk_usage=lambda _: world))
    monkeypatch.setattr(budget, "time", SimpleNamespace(time=lambda: world.now, monotonic=lambda: world.now))
    assert budget.bytes_in(tmp_path) == 500
    world.size, world.walk_takes = 600, 60
    assert budget.bytes_in(tmp_path) == 600
    world.size, world.free = 1, 1200
    assert budget.bytes_in(tmp_path) == 400
    world.now += 3600
    assert budget.bytes_in(tmp_path) == 1
    (tmp_path / "usage.json").write_text("[1")
    assert budget.bytes_in(tmp_path) == 1
