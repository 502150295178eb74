"""The rest of the target, while one package moves."""

from dataclasses import dataclass
from typing import Self

from harness.environment.pairings import Pairing, Pairings
from harness.versions import Pin, Target


@dataclass(frozen=True)
class Companions:
    held: Target
    following: tuple[Pairing, ...] = ()
    extras: tuple[str, ...] = ()
    """The moving package's."""

    @classmethod
    def of(cls, moving: str, reported: Target, at: Target, pairings: Pairings) -> Self:
        """What `at` names stands still. Of the reported target's other packages, followers follow."""
        following = tuple(pairing for pairing in pairings.led_by(moving) if pairing.follower not in at.names)
        whole = reported.with_pins(*at.pins)
        extras = next((pin.extras for pin in whole.pins if pin.name == moving), ())
        return cls(whole.without(moving, *(pairing.follower for pairing in following)), following, extras)

    def around(self, pin: Pin) -> Target:
        followers = (pairing.follower_of(pin.version) for pairing in self.following if pin.version)
        return self.held.with_pins(
            Pin(pin.name, pin.version, pin.extras or self.extras, pin.origin), *followers
        )
