"""Two processes train switched and compiled models under DDP and FSDP2, and share one kernel cache."""

import copy
import datetime

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import tilewave
import tilewave.torch as tw


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(3, 8, 3, stride=2), nn.ConvTranspose2d(8, 2, 2, stride=2)

    def forward(self, x):
        return self.up(self.down(x).relu())


def train(model, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(3):
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def worker(rank, store):
    dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(seconds=120), world_size=2, rank=rank)
    torch.manual_seed(0)
    alone = Net()
    (switched, replicated, sharded), batch = (copy.deepcopy(alone) for _ in range(3)), torch.randn(4, 3, 9, 9)
    assert len(tw.optimize(switched).switched) == 2
    train(nn.parallel.DistributedDataParallel(switched), batch.chunk(2)[rank])
    train(alone, batch)
    torch.testing.assert_close(switched.state_dict(), alone.state_dict())

    fully_shard(sharded, mesh=dist.device_mesh.init_device_mesh("cpu", (2,)))
    for model in nn.parallel.DistributedDataParallel(replicated), sharded:
        backend = tw.Backend(inductor=False)
        train(torch.compile(model, backend=backend), batch.chunk(2)[rank])
        assert len(backend.report.switched) == 2, backend.report
    torch.testing.assert_close(replicated.state_dict(), alone.state_dict())
    torch.testing.assert_close({name: t.full_tensor() for name, t in sharded.state_dict().items()}, alone.state_dict())

    # CPU kernels are not compiled, so the simulator stands in for a GPU: the second rank finds the first one's kernel.
    ones = torch.ones(16, 16, dtype=torch.float16)
    for turn in range(2):
        if turn == rank:
            assert tilewave.gemm(ones, ones, device="sim:sm90").eq(16).all()
        dist.barrier()
    counters = tilewave.cache_counters()
    assert (counters.compiled > 0, counters.read_from_disk > 0) == (rank == 0, rank == 1)
    dist.destroy_process_group()


def test_two_processes_train_as_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.multiprocessing.spawn(worker, (tmp_path / "store",), nprocs=2)
