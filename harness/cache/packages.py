"""Keep track of what uv's package cache holds. An environment's space is free only once that goes too."""

import json
from collections.abc import Collection, Iterable

from harness.files import write_whole
from harness.index import Uv


class PackageCache:
    """Use it under the cache's build lock only."""

    def __init__(self, uv: Uv) -> None:
        self._uv = uv
        self._ledger = uv.packages.with_name("packages.json")

    def downloaded(self) -> set[str]:
        return {pin for pin, whole in self._read().items() if whole}

    def record(self, pins: Iterable[str], *, whole: bool) -> None:
        known = self._read()
        self._write(known | {pin: whole or known.get(pin, False) for pin in pins})

    def drop_all_but(self, needed: Collection[str]) -> bool:
        """Remove the packages that are not needed, and say whether there were any."""
        names = {_name(pin) for pin in self._read() if pin not in needed}
        self.drop(names)
        return bool(names)

    def drop(self, names: Collection[str]) -> None:
        if names:
            # uv removes every version of a name. Environments keep their own links to the files.
            self._uv.run(
                ["cache", "clean", *sorted(names)], doing="clean the package cache", cwd=self._ledger.parent
            )
            self._write({pin: whole for pin, whole in self._read().items() if _name(pin) not in names})

    def drop_all(self) -> None:
        """Also remove what the ledger does not know: index pages, and the tools that built an sdist."""
        self._uv.run(["cache", "clean"], doing="clean the package cache", cwd=self._ledger.parent)
        self._write({})

    def _read(self) -> dict[str, bool]:
        try:
            return dict(json.loads(self._ledger.read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}

    def _write(self, known: dict[str, bool]) -> None:
        write_whole(self._ledger, json.dumps(known))


def _name(pin: str) -> str:
    return pin.partition("==")[0]
