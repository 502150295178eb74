"""Make this sandbox one host among several: with an address, a name and a /tmp of its own.

Its `eth0` is one end of a virtual cable. We hold the other end, out of the steps' sight, and the links carry
its frames. So the hosts have the same network whether they share a machine or not, and it leads nowhere else.
"""

from __future__ import annotations

import os
import socket
import struct
from contextlib import suppress

from .isolation import MS_BIND, MS_REC, check, libc, mount

_CLONE_NEWNET, _MNT_DETACH = 0x40000000, 2
_SOL_PACKET, _PACKET_VNET_HDR, _EVERY_PROTOCOL, _SO_RCVBUFFORCE = 263, 15, 3, 33
_OFFLOAD_HEADER = (
    10  # Before each frame. It lets one stand for many, with checksums that are never worked out.
)
_MAC_PREFIX = b"\x02\x72\x65\x70"
_BUFFER = 1 << 25
_MTU, _PREFIX_LENGTH = 9000, 16
# The names are those of <linux/rtnetlink.h>.
_RTM_NEWLINK, _RTM_NEWADDR, _RTM_NEWROUTE = 16, 20, 24
_REQUEST_ACK_CREATE = 0x1 | 0x4 | 0x400
_IFLA_ADDRESS, _IFLA_IFNAME, _IFLA_MTU, _IFLA_LINKINFO, _IFLA_NET_NS_FD = 1, 3, 4, 18, 28
_IFLA_INFO_KIND, _IFLA_INFO_DATA, _VETH_INFO_PEER = 1, 2, 1
_IFA_LOCAL, _RTA_OIF = 2, 4
_RT_TABLE_MAIN, _RTPROT_STATIC, _RT_SCOPE_LINK, _RTN_UNICAST = 254, 4, 253, 1


def name_of(number: int) -> str:
    return f"host-{number}"


def number_of(frame: bytes) -> int | None:
    """The host that a frame is for, or None if it is for all."""
    address = frame[_OFFLOAD_HEADER : _OFFLOAD_HEADER + 6]
    return int.from_bytes(address[4:], "big") if address.startswith(_MAC_PREFIX) else None


def plug_in(number: int, addresses: list[str], interface: str, folder: str) -> socket.socket:
    """Give our end of the cable."""
    try:
        wire = _lay_cable(number, interface)
    except OSError as error:
        raise SystemExit(
            f"an emulated host needs the kernel's modules veth and af_packet ({error})"
        ) from error
    index = socket.if_nametoindex(interface)
    _ask_kernel(_RTM_NEWLINK, _link(index, up=True))
    address = _attribute(_IFA_LOCAL, socket.inet_aton(addresses[number]))
    _ask_kernel(_RTM_NEWADDR, struct.pack("BBBBI", socket.AF_INET, _PREFIX_LENGTH, 0, 0, index) + address)
    # Engines learn their own address from the route to the outside. Nothing answers there.
    route = (socket.AF_INET, 0, 0, 0, _RT_TABLE_MAIN, _RTPROT_STATIC, _RT_SCOPE_LINK, _RTN_UNICAST, 0)
    _ask_kernel(_RTM_NEWROUTE, struct.pack("8BI", *route) + _attribute(_RTA_OIF, struct.pack("I", index)))
    socket.sethostname(name_of(number))
    names = "".join(f"{address} {name_of(other)}\n" for other, address in enumerate(addresses))
    _replace_file("/etc/hosts", f"127.0.0.1 localhost\n::1 localhost\n{names}", folder)
    _replace_file("/etc/resolv.conf", "", folder)  # Or every unknown name would wait for a name server.
    _show_interfaces(os.path.join(folder, "sys"))
    return wire


def keep_files_apart(folder: str, others: list[str]) -> None:
    """Hide the other hosts' folders. What /tmp has now stays in sight, and what is added is ours alone."""
    os.mkdir(own := os.path.join(folder, "tmp"))
    os.chmod(own, 0o1777)
    for path in others:
        mount("tmpfs", path, "tmpfs", 0)
    for entry in os.scandir("/tmp"):
        with suppress(OSError):  # It may go at any moment.
            target = os.path.join(own, entry.name)
            if entry.is_symlink():
                os.symlink(os.readlink(entry.path), target)
            elif entry.path not in others:
                (os.mkdir if entry.is_dir() else os.mknod)(target)
                mount(entry.path, target, None, MS_BIND | MS_REC)
    mount(own, "/tmp", None, MS_BIND | MS_REC)


def _lay_cable(number: int, interface: str) -> socket.socket:
    _do_without_ipv6()
    with open("/proc/self/ns/net", "rb") as ours:
        check(libc.unshare(_CLONE_NEWNET), "unshare")  # It lasts as long as the socket that is made in it.
        _do_without_ipv6()
        mtu = _attribute(_IFLA_MTU, struct.pack("I", _MTU))
        peer = _link() + mtu + _attribute(_IFLA_IFNAME, f"{interface}\0".encode())
        peer += _attribute(_IFLA_ADDRESS, _MAC_PREFIX + number.to_bytes(2, "big"))
        peer += _attribute(_IFLA_NET_NS_FD, struct.pack("I", ours.fileno()))
        kind = _attribute(_IFLA_INFO_KIND, b"veth") + _attribute(
            _IFLA_INFO_DATA, _attribute(_VETH_INFO_PEER, peer)
        )
        named = _link(up=True) + mtu + _attribute(_IFLA_IFNAME, b"wire\0")
        _ask_kernel(_RTM_NEWLINK, named + _attribute(_IFLA_LINKINFO, kind))
        wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        wire.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
        for option in (socket.SO_RCVBUF, _SO_RCVBUFFORCE):
            with suppress(PermissionError):
                wire.setsockopt(socket.SOL_SOCKET, option, _BUFFER)
        wire.bind(("wire", _EVERY_PROTOCOL))
        check(libc.setns(ours.fileno(), _CLONE_NEWNET), "setns")
    return wire


def _do_without_ipv6() -> None:
    with suppress(OSError), open("/proc/sys/net/ipv6/conf/default/disable_ipv6", "w") as setting:
        setting.write("1")


def _replace_file(path: str, text: str, folder: str) -> None:
    if os.path.exists(path):
        with open(own := os.path.join(folder, os.path.basename(path)), "w", encoding="ascii") as stream:
            stream.write(text)
        mount(own, path, None, MS_BIND)


def _show_interfaces(stage: str) -> None:
    """/sys lists those of whoever mounted it, and UCX looks there. A container may refuse a new one."""
    os.mkdir(stage)
    with suppress(OSError):
        mount("sysfs", stage, "sysfs", 0)
        for part in ("class/net", "devices/virtual/net"):
            mount(f"{stage}/{part}", f"/sys/{part}", None, MS_BIND)
        libc.umount2(os.fsencode(stage), _MNT_DETACH)


def _link(index: int = 0, *, up: bool = False) -> bytes:
    return struct.pack("BxHiII", socket.AF_UNSPEC, 0, index, up, up)


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _ask_kernel(kind: int, body: bytes) -> None:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
        kernel.send(struct.pack("IHHII", 16 + len(body), kind, _REQUEST_ACK_CREATE, 1, 0) + body)
        if code := -struct.unpack_from("i", kernel.recv(65536), 16)[0]:
            raise OSError(code, os.strerror(code))
