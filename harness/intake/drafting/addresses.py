"""Turn a report's addresses and network interfaces into those of a draft's hosts."""

import re
from collections.abc import Mapping

from harness.intake import marks
from harness.intake.finding.command import Command

OWN_ADDRESS = re.compile(r"_HOST_IP$|_IF_IP$|_SIDE_CHANNEL_HOST$|^(?:LOCAL|POD|NODE)_IP$")
"""The variables that name the machine on which they are set."""
URL = re.compile(r"(?<=://)([^\s/:\"']{1,100}):(\d{1,5})\b")
_LOCAL = re.compile(r"localhost|127(?:\.\d+){3}|0\.0\.0\.0|\[?::1?\]?")
_IPV4 = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?![\w.])")
_WITH_PORT = re.compile(r"(?:\w+://)?(\[[^\]]*\]|[^:/]*)(?::([^:/]*))?/?")


def split_address(text: str) -> tuple[str, str]:
    """The machine and the port."""
    found = _WITH_PORT.fullmatch(text)
    return (found[1], found[2] or "") if found else (text, "")


def is_local(address: str) -> bool:
    return _LOCAL.fullmatch(address) is not None


def is_literal(address: str) -> bool:
    """Not a placeholder, and not masked as `10.x.x.x` is."""
    return _IPV4.fullmatch(address) is not None and not is_local(address)


def address_of(host: int) -> str:
    return marks.template(f"hosts[{host}]")


def with_our_addresses(text: str, addresses: Mapping[str, int]) -> str:
    if not addresses:
        return text
    known = "|".join(map(re.escape, sorted(addresses, key=len, reverse=True)))
    # A machine's name may be a common word, so it counts only where a value starts and ends.
    pattern = rf"""(?:^|(?<=[/"'=,@]))(?:{known})(?=$|[:/"',])"""
    return re.sub(pattern, lambda found: address_of(addresses[found[0]]), text)


def strangers_in(text: str) -> list[str]:
    """The addresses that are left, and that lead to none of the cell's hosts."""
    return [address for address in _IPV4.findall(text) if not is_local(address)]


def network_variables(command: Command, host: int, addresses: Mapping[str, int]) -> dict[str, str]:
    variables = {}
    for name, value in command.site.network.items():
        address, port = split_address(value)
        if name.endswith("_IFNAME"):
            variables[name] = marks.template(f"interfaces[{host}]")
        elif is_local(value):
            variables[name] = value
        elif OWN_ADDRESS.search(name):
            variables[name] = address_of(host)
        elif address in addresses:
            variables[name] = address_of(addresses[address]) + f":{port}" * port.isdecimal()
    return variables


def find_server(servers: Mapping[str, Command], address: str, port: int | None) -> str | None:
    """The id of the server that a client reaches there. With one host, the port decides."""
    found = [
        name
        for name, server in servers.items()
        if port and (server.outer_port or server.port) == port
        if not server.place.is_follower and server.place.is_emulated
        if server.place.addresses.get(address, server.place.host) == server.place.host
    ]
    return next(iter(found), None)
