"""The removal of attributes planted in MNIST: ``python -m benchmarks.embeddings [section]``."""

import time
import warnings

import numpy as np
import scipy
import torch
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

import depstat as ds
from benchmarks.timing import main
from depstat import fair_fit

TRAINING_ROWS, TEST_ROWS = 20_000, 10_000


def load_components(attribute_name):
    """Return 48 principal components, the digits and the planted attribute."""
    rng, n = np.random.default_rng(0), TRAINING_ROWS + TEST_ROWS
    images, digits = (part[:n] for part in ds.datasets.load_mnist())
    images = images.reshape(n, 28, 28).astype(np.float32)
    if attribute_name == "thickness":
        attribute = rng.random(n) < 0.5
        images[attribute] = scipy.ndimage.grey_dilation(images[attribute], (1, 2, 2))
    else:
        attribute = rng.uniform(0.5, 1, n)
        images *= attribute[:, None, None]
    return PCA(48, random_state=0).fit_transform(images.reshape(n, -1)), digits, attribute


def score_probe(codes, values):
    """Return a network's accuracy, AUC or R-squared on the test rows."""
    probe_type = MLPRegressor if values.dtype.kind == "f" else MLPClassifier
    probe = probe_type(
        hidden_layer_sizes=(128, 64), early_stopping=True, n_iter_no_change=5, random_state=0
    )
    values = scale(values) if values.dtype.kind == "f" else values
    (X, X_test), (y, y_test) = (np.split(v, [TRAINING_ROWS]) for v in (scale(codes), values))
    probe.fit(X, y)
    if values.dtype == bool:
        return roc_auc_score(y_test, probe.predict_proba(X_test)[:, 1])
    return probe.score(X_test, y_test)


def report_autoencoder(attribute_name, seed=0, **options):
    X, digits, attribute = load_components(attribute_name)
    start = time.process_time()
    model = fair_fit.FairVAE(random_state=seed, progress=False, **options)
    model.fit(X[:TRAINING_ROWS], sensitive_features=attribute[:TRAINING_ROWS])
    elapsed, codes = time.process_time() - start, model.transform(X, attribute, rng=0)
    print(
        f"| {attribute_name}, {options} | {score_probe(codes, digits):.3f} "
        f"| {score_probe(codes, attribute):.3f} | {model.metrics_['retained']:.2f} "
        f"| {model.summary().verdict} | {elapsed:.0f} s |",
        flush=True,
    )


def autoencoder():
    """FairVAE without labels: digit accuracy, probe's AUC or R-squared, share retained, verdict"""
    for attribute_name in ("thickness", "brightness"):
        X, digits, attribute = load_components(attribute_name)
        print(f"| Raw | {score_probe(X, digits):.3f} | {score_probe(X, attribute):.3f} |")
        for options in ({}, {"max_auc": 0.55, "requires_attribute": False}):
            report_autoencoder(attribute_name, **options)


def penalty():
    """Milliseconds for Penalty on 64 rows by 16 dimensions, forward and backward"""
    for name, draw in {
        "binary": lambda: torch.rand(64) < 0.5,
        "continuous": lambda: torch.randn(64),
    }.items():
        function, times = fair_fit.Penalty(), []
        for _ in range(200):
            vectors, attribute = torch.randn(64, 16, requires_grad=True), draw()
            start = time.perf_counter()
            function(vectors, attribute).backward()
            times.append(time.perf_counter() - start)
        print(f"| {name} | {1000 * np.median(times[50:]):.1f} ms |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main([autoencoder, penalty])
