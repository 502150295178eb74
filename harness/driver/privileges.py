"""What the driver of a confined cell gives up for itself and its steps, and how it opens their files."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

from .isolation import check, libc

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 22, 24, 38
_CAPABILITY_VERSION = 0x20080522
_OPENAT2, _AT_FDCWD, _RESOLVE_NO_MAGICLINKS = 437, -100, 0x2

# No namespace holds these in: the kernel's key rings, and sockets to a hypervisor, also through io_uring.
# By machine: its number for seccomp, the call `socket`, and the calls for keys.
_CALLS = {"x86_64": (0xC000003E, 41, (248, 249, 250)), "aarch64": (0xC00000B7, 198, (217, 218, 219))}
_IO_URING_SETUP, _FIRST_X32_CALL, _AF_VSOCK = 425, 0x40000000, 40
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.ENOSYS

_has_given_up = False


def give_up() -> None:
    global _has_given_up
    capability = 0
    while libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) == 0:
        capability += 1
    if ctypes.get_errno() != errno.EINVAL:  # That is the answer past the last one.
        check(-1, "dropping capabilities")
    check(libc.capset(struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24)), "capset")
    check(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl")
    # Steps have our user. This keeps them from our memory and our descriptors.
    check(libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0), "prctl")
    _filter_calls()
    _has_given_up = True
    os.close(open_as_step("/", os.O_PATH))  # Before Linux 5.6 this fails, and no step must run.


def open_as_step(path: str, flags: int) -> int:
    """Open a path that a step controls. In a confined cell, no link leads to what only we can reach."""
    if not _has_given_up:
        return os.open(path, flags)
    flags |= os.O_CLOEXEC | (0 if flags & os.O_PATH else os.O_NONBLOCK)
    how = struct.pack("QQQ", flags, 0, _RESOLVE_NO_MAGICLINKS)
    number = ctypes.c_long
    descriptor: int = libc.syscall(number(_OPENAT2), number(_AT_FDCWD), os.fsencode(path), how, number(24))
    check(min(descriptor, 0), f"openat2 {path}")
    if os.fstat(descriptor).st_dev == os.stat("/proc").st_dev:
        os.close(descriptor)
        raise PermissionError(errno.EACCES, "it leads into /proc", path)
    return descriptor


def _filter_calls() -> None:
    if (machine := os.uname().machine) not in _CALLS:
        raise OSError(f"the system calls of {machine} are not known")
    architecture, socket_call, key_calls = _CALLS[machine]
    refuse = (_RETURN, 0, 0, _REFUSE)
    # Each is an operation, how far to jump if it holds and if not, and a value.
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), refuse]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _FIRST_X32_CALL), refuse]
    for call in (*key_calls, _IO_URING_SETUP):
        program += [(_IF_EQUAL, 0, 1, call), refuse]
    program += [(_IF_EQUAL, 0, 3, socket_call), (_LOAD, 0, 0, 16), (_IF_EQUAL, 0, 1, _AF_VSOCK), refuse]
    program += [(_RETURN, 0, 0, _ALLOW)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    check(libc.prctl(_PR_SET_SECCOMP, 2, header, 0, 0), "seccomp")
