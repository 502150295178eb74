"""Collectives between two processes."""

import tempfile

import torch
import torch.distributed as dist
from npu_test import NpuTest
from vllm_ascend.distributed.device_communicators.pyhccl import PyHcclCommunicator

ROWS = [[1, 2], [0, 3]]  # How many each rank sends to each.


def parcel(source, target):
    return torch.arange(ROWS[source][target] * 2.0).view(-1, 2) + 100 * source + 10 * target


def exchanges(rank):
    expected = [parcel(source, rank) for source in range(2)]
    received = [torch.empty_like(tensor) for tensor in expected]
    dist.all_to_all(received, [parcel(rank, target) for target in range(2)])
    torch.testing.assert_close(received, expected)
    mine, both, one = torch.tensor([1.0, 2.0]) + 10 * rank, torch.empty(4), torch.empty(1)
    dist.all_gather_into_tensor(both, mine)
    assert both.tolist() == [1, 2, 11, 12]
    dist.reduce_scatter_tensor(one, mine, dist.ReduceOp.MAX)
    assert one.item() == 11 + rank
    dist.all_to_all_single(both[:2], mine)
    assert both[:2].tolist() == [1 + rank, 11 + rank]
    dist.broadcast(one, src=1)
    assert one.item() == 12
    dist.gather(mine, list(both.view(2, 2)) if rank else None, dst=1)
    assert not rank or both.tolist() == [1, 2, 11, 12]
    dist.recv(mine, src=0) if rank else dist.send(mine, dst=1)
    assert mine.tolist() == [1, 2]
    pair = dist.P2POp(dist.irecv, one, 1 - rank), dist.P2POp(dist.isend, mine[rank:][:1], 1 - rank)
    for request in dist.batch_isend_irecv(pair):
        request.wait()
    assert one.item() == 2 - rank
    dist.barrier()


def in_a_graph(rank):
    x, graph = torch.zeros(2), torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        dist.all_reduce(x)
    x.fill_(1 + rank)
    graph.replay()
    assert x.tolist() == [3, 3]


def by_the_plugins_communicator(rank):
    with torch.device("cpu"):
        communicator = PyHcclCommunicator(dist.new_group(backend="gloo"), rank)
    assert communicator.all_reduce(torch.tensor([1.0 + rank])).item() == 3


def run(rank, folder):
    torch.npu.set_device(rank)
    dist.init_process_group("hccl", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    with torch.inference_mode():
        for check in (exchanges, in_a_graph, by_the_plugins_communicator):
            check(rank)


class Collectives(NpuTest):
    def test_two_ranks(self):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(run, (folder,), nprocs=2)

    def test_a_host_tensor_is_refused(self):
        dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
        self.addCleanup(dist.destroy_process_group)
        with self.assertRaisesRegex(RuntimeError, "No backend type associated with device type cpu"):
            dist.all_reduce(torch.ones(1, device="cpu"))
