import multiprocessing
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn

from depstat.fair_fit import MMDPenalty, Penalty


def compute_gradients(rows, wrap):
    torch.manual_seed(0)
    x, sensitive, target = torch.randn(200, 3), torch.randn(200), torch.randn(200)
    model = wrap(nn.Linear(3, 2))
    outputs = model(x[rows])
    loss = Penalty(criterion="equalized_odds")(outputs, sensitive[rows], target[rows])
    loss = loss + MMDPenalty()(outputs, outputs.exp(), sensitive[rows] > 0)
    loss.backward()
    return loss.detach(), next(model.parameters()).grad


def run_worker(rank, directory):
    dist.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=2)
    rows = [slice(120), slice(120, None)][rank]
    torch.save(compute_gradients(rows, nn.parallel.DistributedDataParallel), f"{directory}/{rank}")
    dist.destroy_process_group()


@pytest.mark.skipif(torch.cuda.is_available(), reason="autograd cannot fork beside CUDA")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_two_processes_equal_single_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    context = multiprocessing.get_context("fork")  # a new interpreter would import torch again
    workers = [context.Process(target=run_worker, args=(rank, tmp_path)) for rank in (0, 1)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
        worker.kill()
    expected = compute_gradients(slice(None), lambda model: model)
    for rank in "01":
        torch.testing.assert_close(torch.load(tmp_path / rank), expected)
