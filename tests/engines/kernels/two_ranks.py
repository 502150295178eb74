"""NCCL between two processes, through torch.distributed and through vLLM's own communicator."""

import multiprocessing
import tempfile

import torch
import torch.distributed as dist
from vllm.distributed.device_communicators.pynccl import PyNcclCommunicator


def check(rank, meeting):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", init_method=f"file://{meeting}", rank=rank, world_size=2)

    def own():
        return torch.tensor([1.0, 2.0], device="cuda", dtype=torch.bfloat16) * 10**rank

    total, shared, passed, swapped, gathered, part = own(), own(), own(), own(), own().repeat(2), own()[:1]
    dist.all_reduce(total)
    dist.broadcast(shared, 1)
    dist.all_gather_into_tensor(gathered, own())
    dist.reduce_scatter_tensor(part, own(), dist.ReduceOp.MAX)
    dist.all_to_all_single(swapped, own())
    (dist.recv if rank else dist.send)(passed, 1 - rank)
    dist.barrier()
    assert [tensor.tolist() for tensor in (total, shared, passed, gathered)] == [
        [11, 22],
        [10, 20],
        [1, 2],
        [1, 2, 10, 20],
    ]
    assert (part.tolist(), swapped.tolist()) == [([10], [1, 10]), ([20], [2, 20])][rank]

    communicator = PyNcclCommunicator(dist.new_group(backend="gloo"), rank)
    x, graph = own(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = communicator.all_reduce(x, stream=torch.cuda.current_stream())
    x += 1
    graph.replay()
    assert result.tolist() == [13, 24]
    print(f"rank {rank} is right", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("spawn")
        ranks = [context.Process(target=check, args=(rank, f"{folder}/meeting")) for rank in range(2)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
