"""One process of a distributed fit: ``python ddp_worker.py RANK PROCESSES SHARED_FILE``."""

import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import depstat as ds
from depstat import fair_fit

rank, processes = map(int, sys.argv[1:3])
dist.init_process_group("gloo", f"file://{sys.argv[3]}", rank=rank, world_size=processes)
torch.manual_seed(0)
age, skill, noise = torch.randn(3, 4000)
x, wage = torch.stack([age, skill], 1), age + skill + noise
data = TensorDataset(x, wage, age)
sampler = DistributedSampler(data)
loader = DataLoader(data, batch_size=250, sampler=sampler)

model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1))
optimizer, penalty = torch.optim.Adam(model.parameters(), 0.05), fair_fit.Penalty()
for epoch in range(6):
    sampler.set_epoch(epoch)
    for features, target, sensitive in loader:
        prediction = model(features)[:, 0]
        loss = nn.functional.mse_loss(prediction, target) + 10 * penalty(prediction, sensitive)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

if rank == 0:
    print(ds.maximal_correlation(model.module(x), age))
dist.destroy_process_group()
