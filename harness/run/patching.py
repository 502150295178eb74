"""Give a cell a patch, over its commit or over one of its releases."""

from contextlib import ExitStack
from dataclasses import replace

from harness.environment.commits.locking import with_changes
from harness.environment.patches import Diff, patch_commit, patch_release, tops_of_sdist, tops_of_wheel
from harness.errors import UsageError
from harness.run.cell import Cell
from harness.run.services import Services


def lay_patch(cell: Cell, diff: Diff, services: Services) -> Cell:
    """Raises UsageError if it does not apply. The cell's target must have been pinned."""
    if (pin := cell.target.unreleased) and pin.origin and pin.origin.commit:
        clone = services.clones.open(pin.origin, may_be_plain=True)
        commit = patch_commit(diff, clone, pin.origin.commit, services.scratch)
        if commit == pin.origin.commit:
            raise UsageError(f"--patch: {diff.name} changes nothing. Name another file.")
        return replace(cell, target=cell.target.with_pins(with_changes(pin, commit)))
    releases, built = cell.target.releases, services.lock_request(cell).from_sdist
    # An engine's wheel is large, so the package that the patch names is fetched first.
    for name in sorted(releases, key=lambda name: f"/{name.replace('-', '_')}/".encode() not in diff.data):
        release = services.index.release(name, releases[name])
        with ExitStack() as stack:
            if name in built or not release.wheels:
                tops = tops_of_sdist(stack.enter_context(services.sources.open(name, releases[name])).tree)
            else:
                tops = tops_of_wheel(stack.enter_context(services.sources.open_wheel(release)))
            if patch := tops and patch_release(diff, str(release), tops, services.scratch):
                if patch.left_out:
                    services.progress.warn(describe_left_out_of_patch(patch.left_out))
                return replace(cell, changes=replace(cell.changes, patch=patch))
    raise UsageError(
        f"--patch: {diff.name} changes no file that {cell.target or 'the cell'} installs. "
        "Name the package that it is for in the target, or lay it over a checkout."
    )


def describe_left_out_of_patch(paths: tuple[str, ...]) -> str:
    return f"These files of the patch are left out, as a release does not install them: {', '.join(paths)}."
