"""Training on a GPU against the same CPU: ``python -m benchmarks.gpu_training [section]``.

The data are simulated. The CPU uses torch's default number of threads. Every section except
`cold_start` runs in a process that has already initialized CUDA and compiled the kernels.
"""

import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import nn

from benchmarks.timing import main
from depstat import fair_fit
from depstat.fair_fit.penalties import overlaps
from depstat.fair_fit.penalties.mixtures import compute_mixture_distance

OPTIONS = {"random_state": 0, "progress": False}


def simulate_table(row_count, column_count=20):
    """Return features, a label and an age, where half of the features are proxies for the age."""
    rng = np.random.default_rng(0)
    age, noise = rng.normal(size=(2, row_count))
    X = rng.normal(size=(column_count, row_count))
    X[::2] += 0.5 * age
    y = X[:6].sum(axis=0) + X[6] * X[7] + 2 * noise > 0
    return pd.DataFrame({f"x{j}": column for j, column in enumerate(X)}), y, age


def fit_classifier(X, y, age, **options):
    model = fair_fit.FairClassifier(**OPTIONS | options).fit(X, y, age)
    return f"AUC {model.metrics_['auc']:.4f}, dependence {model.dependence_[0]['estimate']:.3f}"


def fit_autoencoder(X, y, age, **options):
    model = fair_fit.FairVAE(**OPTIONS | options).fit(X, sensitive_features=age > 0)
    return f"probe AUC {model.leakage_[0]['auc']:.3f}"


def fit_front(X, y, age, **options):
    model = fair_fit.FairClassifier(**OPTIONS | options)
    aucs = fair_fit.tradeoff(model, X, y, sensitive_features=age).tidy().auc
    return f"AUC {aucs.max():.4f} to {aucs.min():.4f}"


def time_call(function):
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = function()
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def compare_devices(fit_model, row_count):
    data = simulate_table(row_count)
    for device in ("cuda", "cpu"):
        fit_model(*simulate_table(20_000), device=device, max_epochs=2)
    gpu, cpu = (time_call(partial(fit_model, *data, device=device)) for device in ("cuda", "cpu"))
    print(
        f"| {row_count:,} rows | GPU {gpu[0]:.2f} s, {gpu[1]} | CPU {cpu[0]:.2f} s, {cpu[1]} "
        f"| {cpu[0] / gpu[0]:.1f}x |",
        flush=True,
    )


def classifier():
    """FairClassifier, with default settings"""
    for row_count in (30_000, 1_000_000):
        compare_devices(fit_classifier, row_count)


def autoencoder():
    """FairVAE, with default settings"""
    compare_devices(fit_autoencoder, 100_000)


def front():
    """tradeoff, with its ten default strengths"""
    compare_devices(fit_front, 30_000)


def kernel():
    """DensityPenalty on 8 dimensions, forward and backward: Triton against tiles"""

    def run_steps(batch, sum_overlaps):
        for _ in range(10):
            options = {"is_balanced": False, "sum_overlaps": sum_overlaps}
            compute_mixture_distance(*batch, **options)[0].backward()

    for row_count in (2048, 16_384):
        mean = torch.randn(row_count, 8, device="cuda", requires_grad=True)
        batch = mean, torch.rand_like(mean) + 0.1, (mean[:, 0] > 0).int()
        fused, tiled = (
            100 * min(time_call(partial(run_steps, batch, function))[0] for _ in range(2))
            for function in (overlaps.sum_overlaps_triton, overlaps.sum_overlaps_tiled)
        )
        print(f"| {row_count:,} rows | {fused:.2f} ms | {tiled:.2f} ms | {tiled / fused:.1f}x |")


class TextClassifier(nn.Module):
    """A transformer with the dimensions of BERT-Mini, which also returns its mean embedding."""

    def __init__(self, vocabulary_size=8192, length=128, width=256):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary_size, width)
        self.positions = nn.Parameter(torch.randn(length, width))
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
        self.head = nn.Linear(width, 2)

    def forward(self, tokens):
        embedding = self.encoder(self.tokens(tokens) + self.positions).mean(1)
        return self.head(embedding), embedding


def create_transformer_step(model, penalty, batch_size, device="cuda"):
    """Return a function that takes one step of AdamW in bfloat16. `penalty` may be None."""
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def run_step():
        tokens = torch.randint(8192, (batch_size, 128), device=device)
        labels, groups = tokens[:, 0] % 2, tokens[:, 1] % 2 == 0
        with torch.autocast(device, torch.bfloat16):
            logits, embedding = model(tokens)
            loss = nn.functional.cross_entropy(logits, labels)
            if penalty:
                loss = loss + penalty(embedding, groups)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return run_step


def measure_step_milliseconds(steps, step_count=30):
    """Return the median time of each step function. The functions alternate."""

    def run_steps(run_step):
        for _ in range(step_count):
            run_step()

    times = [[time_call(partial(run_steps, step))[0] for step in steps] for _ in range(6)]
    return 1000 * np.median(times[1:], axis=0) / step_count  # the first calls compile


def transformer():
    """A step of a compiled transformer: alone, with a compiled Penalty, and with an eager one"""
    model = torch.compile(TextClassifier().cuda(), dynamic=False)
    for batch_size in (256, 512):
        penalties = None, torch.compile(fair_fit.Penalty(), dynamic=False), fair_fit.Penalty()
        steps = [create_transformer_step(model, penalty, batch_size) for penalty in penalties]
        alone, *others = measure_step_milliseconds(steps)
        cells = [f"{value:.2f} ms, {value / alone - 1:+.1%}" for value in others]
        print(f"| {batch_size} rows | {alone:.2f} ms | {' | '.join(cells)} |", flush=True)


def cold_start():
    """The first fit in a new process, with device="auto" and with device="cpu" """
    code = (
        "import time, torch._dynamo; from benchmarks.gpu_training import *;"
        "data = simulate_table({}); start = time.perf_counter();"
        "fit_classifier(*data, device={!r}); print(time.perf_counter() - start)"
    )
    for row_count in (60_000, 150_000):
        auto, cpu = (
            float(
                subprocess.check_output(
                    [sys.executable, "-Wignore", "-c", code.format(row_count, device)]
                )
            )
            for device in ("auto", "cpu")
        )
        print(f"| {row_count:,} rows | auto {auto:.2f} s | CPU {cpu:.2f} s |", flush=True)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("This benchmark requires a CUDA device.")
    warnings.simplefilter("ignore")
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads")
    main([classifier, autoencoder, front, kernel, transformer, cold_start])
