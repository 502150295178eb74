"""Tell which of a report's servers shared a machine, and give each its host."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness.intake import marks
from harness.intake.drafting import groups
from harness.intake.drafting.addresses import (
    OWN_ADDRESS,
    address_of,
    is_literal,
    is_local,
    network_variables,
    split_address,
)
from harness.intake.drafting.groups import MOST_HOSTS, Group
from harness.intake.drafting.steps import Notes, quote
from harness.intake.finding import setup
from harness.intake.finding.clues import Machines
from harness.intake.finding.command import Command
from harness.intake.finding.sites import Place

_MOST_GROUPS = 4
_ROUTED = {"prefill": "--prefill(er-hosts?)?", "decode": "--decode(r-hosts?)?", None: "--worker-urls"}
_USUAL_PORT = "20000"
_LAUNCHERS_OWN = ("RANK", "NODE_RANK", "NNODES")


@dataclass(frozen=True)
class Placement:
    servers: Sequence[Command]
    routers: Sequence[Command]
    shown: Sequence[Command]
    """The report's commands from which the servers were made."""


@dataclass(frozen=True, eq=False)
class _Node:
    command: Command
    group: Group
    position: int
    addresses: Mapping[str, str]
    """Its machine's, by where the report gives them."""


def place_servers(
    commands: Sequence[Command], routers: Sequence[Command], told: Machines, notes: Notes
) -> Placement | None:
    """None if each server is one command, and all of them are on one machine."""
    servers = [command for command in commands if command.role == "server"]
    # A report may show a disaggregated server beside a plain one, for comparison. The first kind runs.
    kinds = [
        _is_disaggregated(server)
        for server in servers
        if groups.rank_flag(server) or _is_disaggregated(server)
    ]
    servers = [server for server in servers if not kinds or _is_disaggregated(server) == kinds[0]]
    # A proxy's script does not run in the draft, but its flags show where the servers were.
    proxies = (
        routers
        or [command for command in commands if command.script and any(_routed([command]).values())][:1]
    )
    chosen = groups.find_groups(servers, {role: len(urls) for role, urls in _routed(proxies).items()}, notes)
    for server in servers:
        is_linked = routers or _is_disaggregated(server)
        if is_linked and not groups.rank_flag(server) and not _is_alternative(server, chosen):
            chosen.append(Group([server], [server]))
    chosen = sorted(chosen, key=lambda group: min(map(servers.index, group.shown)))[:_MOST_GROUPS]
    if sum(len(group.members) for group in chosen) > MOST_HOSTS:
        notes.miss("hardware", f"A cell has at most {MOST_HOSTS} hosts, so each server is given two.")
        chosen = [groups.halved(group) if group.rank_flag else group for group in chosen]
    nodes = _nodes(chosen, proxies)
    # The emulated variant has two commands of each server, so their hosts get the first numbers.
    machines: list[list[_Node]] = []
    for node in sorted(nodes, key=lambda node: node.position > 1):
        own = next((each for each in machines if all(_share(node, other, told) for other in each)), None)
        if own is None:
            machines.append([node])
        else:
            own.append(node)
    if len(machines) < 2 and not any(group.rank_flag for group in chosen):
        return None
    hosts = {node: host for host, machine in enumerate(machines) for node in machine}
    addresses = _addresses(hosts) if len(machines) > 1 else {}
    for group in chosen:
        if group.rank_flag not in (None, groups.OWN_RANK) and not groups.meeting_address(group.members[-1]):
            notes.miss("command", f"{quote(group.members[-1])} does not say where the first rank is.")
    return Placement(
        [_placed(node, hosts, addresses, is_alone=len(machines) == 1) for node in nodes],
        [_placed_router(router, hosts, addresses) for router in routers],
        [command for group in chosen for command in group.shown],
    )


def _is_disaggregated(server: Command) -> bool:
    return bool(setup.transfer_role(server)) or server.has("--kv-transfer-config")


def _is_alternative(server: Command, chosen: Sequence[Group]) -> bool:
    """Another server has its role, its port and, for all that the report shows, its machine."""
    node = _nodes([Group([server], [server])], ())[0]
    return any(
        (setup.transfer_role(server), _port(server))
        == (setup.transfer_role(other.command), _port(other.command))
        and not _differ(node, other)
        and not _are_headed_apart(server, other.command)
        for other in _nodes(chosen, ())
        if not other.position
    )


def _port(server: Command) -> int | None:
    return server.outer_port or server.port


def _routed(routers: Sequence[Command]) -> dict[str | None, list[tuple[str, str]]]:
    """The address and the port of each server, by its role."""
    return {
        role: [
            split_address(value)
            for router in routers
            for flag in router.flags
            for value in flag.values
            if re.fullmatch(name, flag.name) and not value.isdecimal() and value != "none"
        ]
        for role, name in _ROUTED.items()
    }


def _nodes(chosen: Sequence[Group], routers: Sequence[Command]) -> list[_Node]:
    urls = _routed(routers)
    nodes = []
    for group in chosen:
        for position, command in enumerate(group.members):
            own = {name: value for name, value in command.site.network.items() if OWN_ADDRESS.search(name)}
            own["--host"] = command.value("--host") or ""
            if position == 0:
                for number, member in enumerate(group.shown if group.rank_flag else ()):
                    own[f"meeting {number}"] = groups.meeting_address(member)
            own = {key: value for key, value in own.items() if value and not is_local(value)}
            if (left := urls[setup.transfer_role(command)]) and not groups.is_follower(command):
                url = max(left, key=lambda url: (url[0] in own.values(), url[1] == str(_port(command))))
                left.remove(url)
                own["router"] = "localhost" if is_local(url[0]) else url[0]
            nodes.append(_Node(command, group, position, own))
    return nodes


def _differ(one: _Node, other: _Node) -> bool:
    if len({one.command.site.prompt, other.command.site.prompt} - {""}) > 1:
        return True
    pairs = ((own, other.addresses.get(key, own)) for key, own in one.addresses.items())
    # A name and a number may be the same machine's.
    return any(a != b and (is_literal(a) == is_literal(b) or "localhost" in (a, b)) for a, b in pairs)


def _are_headed_apart(one: Command, other: Command) -> bool:
    return len({one.site.heading, other.site.heading} - {""}) > 1


def _share(one: _Node, other: _Node, told: Machines) -> bool:
    """Whether two commands ran on one machine. The surest signs come first."""
    first, second = one.command, other.command
    if one.group is other.group:
        if one.group.on_one_machine or one.group.rank_flag != groups.OWN_RANK:
            return one.group.on_one_machine
        if _port(first) == _port(second):
            return False
    if _differ(one, other):
        return False
    is_headed_apart = _are_headed_apart(first, second)
    if is_headed_apart and not (first.site.names_only_a_role or second.site.names_only_a_role):
        return False
    common = set(one.addresses.values()) & set(other.addresses.values())
    if "localhost" in common or any(map(is_literal, common)) or first.site.prompt == second.site.prompt != "":
        return True
    if one.group is not other.group and any(
        n.group.rank_flag and not n.group.on_one_machine for n in (one, other)
    ):
        return False
    if first.has("--port") and second.has("--port") and _port(first) == _port(second) is not None:
        return False
    visible = [set(setup.visible_devices(command)) for command in (first, second)]
    split_devices = (all(visible) and visible[0].isdisjoint(visible[1])) or any(
        command.number("--base-gpu-id") for command in (first, second)
    )
    if told.several and not told.one:
        return False
    return told.one or split_devices or not is_headed_apart


def _addresses(hosts: Mapping[_Node, int]) -> dict[str, int]:
    """A placeholder such as `$local_ip` may stand for each machine, and then leads to none."""
    named: dict[str, set[int]] = defaultdict(set)
    for node, host in hosts.items():
        for address in node.addresses.values():
            named[address].add(host)
    for node, host in hosts.items():  # Variables that are set once may seem to hold for every command.
        for key, address in node.addresses.items():
            if key.startswith("meeting") and is_literal(address):
                named[address] = {host}
    kept = {host for node, host in hosts.items() if node.position < 2}
    return {
        address: min(own)
        for address, own in named.items()
        if len(own) == 1 and own <= kept and not is_local(address)
    }


def _placed(
    node: _Node, hosts: Mapping[_Node, int], addresses: Mapping[str, int], *, is_alone: bool
) -> Command:
    command, group, host = node.command, node.group, hosts[node]
    leader = next(at for other, at in hosts.items() if other.group is group and other.position == 0)
    flags = _meeting_flags(command, group, leader)
    emulated = group.flags_for_two(node.position) if group.rank_flag and node.position < 2 else {}
    place = Place(host, node.position > 0 and groups.is_follower(command), node.position < 2, flags, emulated)
    if is_alone:
        return replace(command, place=place)
    if command.has("--host") and not command.has("--headless"):
        flags["--host"] = (
            "0.0.0.0"  # Its peers come by the host's address, and the cell's requests by loopback.
        )
    own = {
        address: host
        for address in node.addresses.values()
        if address not in addresses and not is_local(address)
    }
    return _on_host(command, replace(place, addresses=own | dict(addresses)))


def _meeting_flags(command: Command, group: Group, leader: int) -> dict[str, str]:
    names = [name for name in groups.MEETING_FLAGS if command.has(name)] if group.rank_flag else []
    if not names and group.rank_flag in (groups.NODE_RANK, groups.START_RANK):
        in_vllm = "--master-addr" if group.rank_flag == groups.NODE_RANK else "--data-parallel-address"
        names = ["--dist-init-addr" if command.engine == "sglang" else in_vllm]
    given = (member.value(name) or "" for member, name in itertools.product(group.members, names))
    port = next((port for _, port in map(split_address, given) if port.isdecimal()), _USUAL_PORT)
    return {name: address_of(leader) + f":{port}" * name.endswith("-init-addr") for name in names}


def _placed_router(router: Command, hosts: Mapping[_Node, int], addresses: Mapping[str, int]) -> Command:
    """It runs beside the server that it reaches by loopback, or that has its prompt."""
    beside = (
        host
        for node, host in hosts.items()
        if node.position < 2
        if node.addresses.get("router") == "localhost" or node.command.site.prompt == router.site.prompt != ""
    )
    host = next(beside, addresses.get(router.value("--host") or "", 0))
    return _on_host(router, Place(host, addresses=addresses)) if max(hosts.values()) else router


def _on_host(command: Command, place: Place) -> Command:
    own = command.env if command.site.env is None else command.site.env
    env = {
        name: value
        for name, value in own.items()
        if not (name in _LAUNCHERS_OWN and marks.variables_in(value))
    }
    return replace(command, env=env | network_variables(command, place.host, place.addresses), place=place)
