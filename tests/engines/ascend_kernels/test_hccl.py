"""Exchanges between two processes."""

import tempfile

import reference
import torch
import torch.distributed as dist

ROWS = [[1, 2], [0, 3]]  # How many each rank sends to each.


def parcel(source, target):
    return torch.arange(ROWS[source][target] * 2.0).view(-1, 2) + 100 * source + 10 * target


def exchange(rank, folder):
    dist.init_process_group("hccl", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    expected = [parcel(source, rank) for source in range(2)]
    with torch.inference_mode():
        received = [torch.empty_like(tensor) for tensor in expected]
        dist.all_to_all(received, [parcel(rank, target) for target in range(2)])
    torch.testing.assert_close(received, expected)
    dist.barrier()


class Collectives(reference.KernelTest):
    def test_all_to_all_with_uneven_and_empty_parts(self):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.start_processes(exchange, (folder,), nprocs=2, start_method="fork")
