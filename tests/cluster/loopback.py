"""Run a command where loopback is the whole network: `python tests/cluster/loopback.py COMMAND...`.

Ray probes for cloud services and for its outward address. Here it reaches nothing, and no process of it
outlives the command.
"""

import fcntl
import os
import socket
import struct
import sys

_SIOCSIFFLAGS, _UP_LOOPBACK_RUNNING = 0x8914, 0x1 | 0x8 | 0x40

if __name__ == "__main__":
    if sys.argv[1] != "--within":
        as_root = ["--user", "--map-root-user"] * (os.geteuid() != 0)
        namespaces = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp(
            "unshare", ["unshare", *as_root, *namespaces, sys.executable, __file__, "--within", *sys.argv[1:]]
        )
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _UP_LOOPBACK_RUNNING))
    command = os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ)
    while (ended := os.wait())[0] != command:  # As the first process, this one has to reap every orphan.
        pass
    sys.exit(os.waitstatus_to_exitcode(ended[1]))
