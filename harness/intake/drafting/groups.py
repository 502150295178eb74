"""Gather the commands that make up one server, and write those that the report leaves out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from harness.intake.drafting.addresses import OWN_ADDRESS, is_literal, is_local, split_address
from harness.intake.drafting.emulation import with_flags
from harness.intake.drafting.steps import Notes, quote
from harness.intake.finding import setup
from harness.intake.finding.command import Command
from harness.intake.finding.sites import Site

MOST_HOSTS = 16
MEETING_FLAGS = ("--dist-init-addr", "--nccl-init-addr", "--master-addr", "--data-parallel-address")
"""They name the machine of the first command."""
NODES, NODE_RANK = "--nnodes", "--node-rank"
SIZE, LOCAL_SIZE = "--data-parallel-size", "--data-parallel-size-local"
START_RANK, OWN_RANK = "--data-parallel-start-rank", "--data-parallel-rank"
_ALL_LISTEN = ("--data-parallel-hybrid-lb", "--data-parallel-external-lb", OWN_RANK)
_NO_RANKS = -1


@dataclass(frozen=True)
class Group:
    """The commands of one server, in the order of their ranks. Most servers have one."""

    members: Sequence[Command]
    shown: Sequence[Command]
    """The report's commands from which they were made."""
    rank_flag: str | None = None

    @property
    def on_one_machine(self) -> bool:
        """A later rank looks for the first one at a loopback address."""
        if self.rank_flag == OWN_RANK:
            return all(is_local(meeting_address(command) or "localhost") for command in self.shown)
        later = (command for command in self.shown if is_follower(command) or _rank(command))
        return any(is_local(meeting_address(command)) for command in later)

    def flags_for_two(self, position: int) -> dict[str, str]:
        """What makes one of the first two members a half of the whole server."""
        command, rank = self.members[position], str(position)
        if self.rank_flag == NODE_RANK:
            halves = {LOCAL_SIZE: "1", START_RANK: rank}
            return {NODES: "2"} | {name: value for name, value in halves.items() if command.has(name)}
        if self.rank_flag == OWN_RANK:
            return {SIZE: "2"}
        if self.members[0].number(LOCAL_SIZE) == 0:
            return {SIZE: "2", LOCAL_SIZE: str(2 * position)}
        return {SIZE: "2", LOCAL_SIZE: "1"} | ({START_RANK: rank} if position else {})


def rank_flag(command: Command) -> str | None:
    """The flag in which it differs from its peers. None for a command that is a whole server."""
    if command.value(NODES) not in (None, "1"):
        return NODE_RANK
    if command.value("--data-parallel-backend") == "ray" or command.value(SIZE) in (None, "1"):
        return None
    if command.has(OWN_RANK):
        return OWN_RANK
    is_part = command.value(LOCAL_SIZE) not in (None, command.value(SIZE))
    return START_RANK if is_part or command.has("--headless") else None


def are_peers(one: Command, other: Command) -> bool:
    return bool(rank_flag(one)) and rank_flag(one) == rank_flag(other) and _rank(one) != _rank(other)


def is_follower(command: Command) -> bool:
    return command.has("--headless") or (command.engine == "sglang" and bool(command.number(NODE_RANK)))


def meeting_address(command: Command) -> str:
    return split_address(next(filter(None, map(command.value, MEETING_FLAGS)), ""))[0]


def _rank(command: Command) -> int | None:
    """None if the command may stand for several ranks, as with `--node-rank $RANK`."""
    flag = rank_flag(command)
    if flag == START_RANK and command.number(LOCAL_SIZE) == 0:
        return _NO_RANKS
    if flag and command.has(flag):
        return command.number(flag)
    return None if command.has("--headless") else 0


def find_groups(servers: Sequence[Command], routed: Mapping[str | None, int], notes: Notes) -> list[Group]:
    """Of the servers that several commands make up. A second command for one rank is an alternative.

    `routed` is the number of servers that the router is given, by their role.
    """
    found: list[dict[int | None, Command]] = []
    for command in filter(rank_flag, servers):
        role, rank = setup.transfer_role(command), _rank(command)
        alike = [ranks for ranks in found if setup.transfer_role(next(iter(ranks.values()))) == role]
        own = [ranks for ranks in alike if not role or not _meets_elsewhere(command, ranks)]
        if not own:
            headings = {other.site.heading for ranks in alike for other in ranks.values()}
            if len(alike) < max(1, routed.get(role, 0)) or command.site.heading not in {"", *headings}:
                found.append({rank: command})
        elif rank_flag(next(iter(own[-1].values()))) == rank_flag(command):
            own[-1].setdefault(rank, command)
    return [_completed(ranks, notes) for ranks in found]


def _meets_elsewhere(command: Command, ranks: Mapping[int | None, Command]) -> bool:
    """As a second prefill server does."""
    own, others = meeting_address(command), [*map(meeting_address, ranks.values())]
    return own not in others and (_rank(command) in ranks or all(map(is_literal, (own, *others))))


def _completed(ranks: Mapping[int | None, Command], notes: Notes) -> Group:
    first = next(iter(ranks.values()))
    flag = rank_flag(first) or NODE_RANK
    total = first.number(NODES if flag == NODE_RANK else SIZE)
    if is_open := total is None or total < 2 or (flag == START_RANK and first.number(LOCAL_SIZE) is None):
        highest = max(rank or 0 for rank in ranks) if flag == NODE_RANK else 0
        total = max(2, min(highest + 1, MOST_HOSTS))
        notes.miss("hardware", f"The report does not say how many machines it has. It is given {total}.")
    assert total is not None
    # What is missing is made of a command with an open rank, or else of the last one.
    pattern = ranks.get(None) or ranks[max(rank for rank in ranks if rank is not None)]
    members, shown, rank = [ranks[_NO_RANKS]] if _NO_RANKS in ranks else [], [*ranks.values()], 0
    while rank < total and len(members) <= MOST_HOSTS:
        members.append(ranks.get(rank) or _made_for(rank, pattern, flag, leads=not members))
        step = members[-1].number(LOCAL_SIZE) if flag == START_RANK and not is_open else 1
        rank += step or total
    if len(members) == 1:  # A headless command that has all the ranks.
        members.insert(0, _with(_made_for(0, pattern, flag, leads=True), {LOCAL_SIZE: "0"}))
    if any(member not in shown for member in members):
        if None in ranks and pattern.has(flag):
            notes.say("command", f"The report's command runs once for each value of {flag}.")
        else:
            notes.miss("command", f"The report lacks the command of some ranks. {quote(pattern)} is copied.")
    group = Group(members, [each for each in shown if each in members or each is pattern], flag)
    if is_open and flag == NODE_RANK:
        return replace(group, members=[_with(member, {NODES: str(total)}) for member in members])
    return halved(group) if is_open else group


def _made_for(rank: int, pattern: Command, flag: str, *, leads: bool) -> Command:
    wanted, dropped = {flag: str(rank)}, {"--headless"} if leads else set[str]()
    local = pattern.number(LOCAL_SIZE)
    if flag == START_RANK and local == 0:
        wanted[LOCAL_SIZE] = pattern.value(SIZE) or "1"
    if flag == NODE_RANK and pattern.has(START_RANK):
        wanted[START_RANK] = str(rank * (local or 1))
    all_listen = any(map(pattern.has, _ALL_LISTEN)) or (_rank(pattern) and not pattern.has("--headless"))
    if pattern.engine != "sglang" and not (leads or all_listen):
        wanted["--headless"] = ""
        dropped.add("--api-server-count")
    flags = tuple(each for each in pattern.flags if each.name not in dropped)
    # The pattern's own address and heading are those of another machine.
    network = {
        name: "" if OWN_ADDRESS.search(name) else value for name, value in pattern.site.network.items()
    }
    if pattern.has("--host"):
        wanted["--host"] = "0.0.0.0"
    return _with(replace(pattern, flags=flags, site=Site(env=pattern.site.env, network=network)), wanted)


def halved(group: Group) -> Group:
    """The same server on two machines."""
    members = [_with(member, group.flags_for_two(at)) for at, member in enumerate(group.members[:2])]
    return replace(group, members=members)


def _with(command: Command, wanted: Mapping[str, str]) -> Command:
    return replace(command, flags=tuple(with_flags(command.flags, wanted)))
