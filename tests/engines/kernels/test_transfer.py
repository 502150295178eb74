"""Mooncake's transfer engine, and the driver's batch of copies."""

import ctypes

import reference
import torch
from mooncake.engine import TransferEngine


def engine(memory):
    made = TransferEngine()
    assert made.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "") == 0
    assert made.batch_register_memory([memory.data_ptr()], [memory.nbytes]) == 0
    return made


class Transfers(reference.KernelTest):
    def test_only_registered_memory_is_read_and_written(self):
        here, there = torch.zeros(4).int(), torch.arange(4).int()
        own, other = engine(here), engine(there)
        peer, start, theirs = f"127.0.0.1:{other.get_rpc_port()}", here.data_ptr(), there.data_ptr()
        self.assertEqual(
            own.batch_transfer_sync_read(peer, [start, start + 8], [theirs + 12, theirs + 4], [4, 8]), 0
        )
        self.assertEqual(own.transfer_sync_write(peer, start, theirs, 8), 0)
        self.assertEqual(own.transfer_sync_write(peer, start, theirs + 12, 8), -1)
        self.assertEqual(own.transfer_sync_read(peer, start + 12, theirs, 8), -1)
        self.assertEqual(other.unregister_memory(theirs), 0)
        self.assertEqual(own.transfer_sync_read(peer, start, theirs, 4), -1)
        self.assertEqual((here.tolist(), there.tolist()), ([3, 0, 1, 2], [3, 0, 2, 3]))

    def test_a_batch_of_copies(self):
        source, target = torch.arange(4).int(), torch.zeros(3).int()
        lists = (
            [target.data_ptr(), target.data_ptr() + 4],
            [source.data_ptr() + 12, source.data_ptr()],
            [4, 8],
        )
        arrays = [(ctypes.c_size_t * 2)(*values) for values in lists]
        self.assertEqual(ctypes.CDLL("libcuda.so.1").cuMemcpyBatchAsync(*arrays, ctypes.c_size_t(2)), 0)
        self.assertEqual(target.tolist(), [3, 0, 1])
