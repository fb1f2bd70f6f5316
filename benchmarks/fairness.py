"""Fair models on Adult's official test set: ``python -m benchmarks.fairness [section]``.

It needs the `bench` extra, and the data sets in DEPSTAT_DATA or a network to download them.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
import torch
from fairlearn.adversarial import AdversarialFairnessClassifier
from fairlearn.preprocessing import CorrelationRemover
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import depstat as ds
from benchmarks.pointwise import compute_pointwise_chi2
from benchmarks.repair import compute_decile_correlation
from benchmarks.timing import compare_times, main
from depstat import fair_fit
from depstat.fair_fit.training.networks import build_mlp

SEEDS = range(3)


def load_adult_split():
    return (ds.datasets.load_adult(subset=part) for part in ("train", "test"))


def report_fit(name, fit, test, seeds=SEEDS):
    """`fit(seed)` returns scores for the test set."""
    rows = []
    for seed in seeds:
        start = time.process_time()
        score = fit(seed)
        elapsed = time.process_time() - start
        rows.append(
            [
                roc_auc_score(test.income, score),
                compute_decile_correlation(score, test.age),
                elapsed,
            ]
        )
    mean, low, high = (f(rows, axis=0) for f in (np.mean, np.min, np.max))
    print(
        f"| {name} | {mean[0]:.3f} ({low[0]:.3f}) | {mean[1]:.3f} ({high[1]:.3f}) "
        f"| {mean[2]:.1f} s |",
        flush=True,
    )


def age():
    """Age protected: AUC (worst), audit (worst), time"""
    train, test = load_adult_split()

    def fit(seed, **options):
        options = {"sensitive": "age", "random_state": seed, "progress": False, **options}
        return fair_fit.fit("income ~ .", train, **options).predict_proba(test)[:, 1]

    for options in [{}, {"penalty": "adaptive"}]:
        report_fit(options, partial(fit, **options), test)
    for strength in (0, 1, 2):
        report_fit(f"strength {strength}", partial(fit, strength=strength), test)


def peers():
    """The same job in fairlearn and fairret, on a network of the same size"""
    from fairret.loss import NormLoss
    from fairret.statistic import PositiveRate

    train, test = load_adult_split()
    features = pd.get_dummies(pd.concat([train, test]).drop(columns=["age", "income"]))
    x, x_test = np.split(StandardScaler().fit_transform(features).astype(np.float32), [len(train)])
    y, s = (train.income == ">50K").to_numpy(), train.age.to_numpy() / 90

    def fit_adversarial(seed, alpha):
        model = AdversarialFairnessClassifier(
            backend="torch",
            predictor_model=[64, "leaky_relu", 32, "leaky_relu"],
            adversary_model=[16, "leaky_relu"],
            alpha=alpha,
            batch_size=256,
            epochs=30,
            shuffle=True,
            random_state=seed,
        ).fit(x, y * 1, sensitive_features=s)
        return model._raw_predict(x_test).ravel()

    def fit_remover(seed):
        s_new = test.age.to_numpy() / 90
        step = CorrelationRemover(sensitive_feature_ids=[0]).fit(np.c_[s, x])
        model = HistGradientBoostingClassifier(random_state=seed).fit(
            step.transform(np.c_[s, x]), y
        )
        return model.predict_proba(step.transform(np.c_[s_new, x_test]))[:, 1]

    def fairret(seed, strength):
        torch.manual_seed(seed)
        net, penalty = (
            build_mlp(x.shape[1], (64, 32), 1, torch.default_generator),
            NormLoss(PositiveRate()),
        )
        deciles = pd.get_dummies(pd.qcut(s, 10)).to_numpy()
        inputs, labels, groups = (torch.tensor(v).float() for v in (x, y[:, None], deciles))
        optimizer = torch.optim.AdamW(net.parameters(), 5e-3, weight_decay=0.5)
        for _ in range(60):
            for rows in torch.randperm(len(x)).tensor_split(8):
                out = net(inputs[rows])
                loss = torch.nn.functional.binary_cross_entropy_with_logits(out, labels[rows])
                optimizer.zero_grad()
                (loss + strength * penalty(out, groups[rows])).backward()
                optimizer.step()
        return net(torch.tensor(x_test)).detach().numpy().ravel()

    for alpha in (1, 10, 100):
        report_fit(
            f"fairlearn adversarial, alpha {alpha}",
            partial(fit_adversarial, alpha=alpha),
            test,
            [0, 1],
        )
    report_fit("fairlearn CorrelationRemover, boosting", fit_remover, test, [0, 1])
    for strength in (0.03, 0.1, 0.3, 1):
        report_fit(
            f"fairret on deciles, {strength}", partial(fairret, strength=strength), test, [0, 1]
        )


def sex():
    """Sex protected under equal opportunity, over three splits"""
    rows = []
    for seed in SEEDS:
        train, test = train_test_split(ds.datasets.load_adult(), test_size=1 / 3, random_state=seed)
        options = {"criterion": "equal_opportunity", "pos_label": ">50K", "progress": False}
        model = fair_fit.fit("income ~ .", train, sensitive="sex", random_state=seed, **options)
        is_correct = test.income == model.predict(test)
        rates = is_correct[test.income == ">50K"].groupby(test.sex).mean()
        rows.append({"accuracy": is_correct.mean(), "signed DEO": rates["Male"] - rates["Female"]})
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).round(3))


def others():
    """Other tasks with defaults: metrics, baseline, reported and test estimates, both verdicts"""
    load, odds = ds.datasets, {"criterion": "equalized_odds"}
    for frame, target, attributes, options in [
        (load.load_adult(), "income", ["sex"], {}),
        (load.load_adult(), "income", ["sex", "race"], odds),
        (load.load_adult(), "income", ["sex", "age"], odds),
        (load.load_communities(), "ViolentCrimesPerPop", ["racepctblack"], {}),
    ]:
        train, test = train_test_split(frame, test_size=1 / 3, random_state=0)
        model = fair_fit.fit(
            f"{target} ~ .", train, sensitive=attributes, random_state=0, progress=False, **options
        )
        scores = model.predict_proba(test) if hasattr(model, "classes_") else model.predict(test)
        audit = ds.fairness_audit(
            y_true=test[target],
            y_pred=scores,
            sensitive_features=test[attributes],
            criterion=model.criterion,
            max_dependence=0.1,
            rng=0,
        )
        metric = next(iter(model.metrics_))
        values = [model.metrics_[metric], model.baselines_["unconstrained"][metric]]
        values += [result.tidy().estimate[0] for result in (model.summary(), audit)]
        print(
            target,
            attributes,
            np.round(values, 3),
            model.summary().verdict,
            audit.verdict,
            flush=True,
        )


def small_batches():
    """A user's loop on Adult by age: batch size, strength, AUC and maximal correlation"""
    train, test = load_adult_split()
    features = pd.get_dummies(pd.concat([train, test]).drop(columns=["age", "income"]))
    x, x_test = (
        torch.tensor(StandardScaler().fit_transform(features))
        .float()
        .split([len(train), len(test)])
    )
    y, s = (torch.tensor(v.to_numpy()).float() for v in (train.income == ">50K", train.age))
    for size, step_count, strengths in ((4096, 600, (0.5, 1, 2)), (32, 20_000, (1,))):
        for strength in strengths:
            generator, penalty = torch.Generator().manual_seed(0), fair_fit.Penalty()
            network = build_mlp(x.shape[1], (64,), 1, generator)
            optimizer = torch.optim.AdamW(
                network.parameters(), 5e-3 if size > 32 else 3e-4, fused=True
            )
            scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
            for rows in torch.randint(len(x), (step_count, size), generator=generator):
                logits = network(x[rows])[:, 0]
                loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, y[rows])
                optimizer.zero_grad()
                (loss + strength * penalty(logits, s[rows])).backward()
                optimizer.step()
                scheduler.step()
            scores = network(x_test).detach()[:, 0]
            auc, dependence = (
                roc_auc_score(test.income, scores),
                ds.maximal_correlation(scores, test.age),
            )
            print(f"| {size} | {strength} | {auc:.3f} | {dependence.estimate:.3f} |", flush=True)


def penalty():
    """The conditional chi-squared penalty, forward and backward, against the point-by-point KDE"""
    for n in (200, 2048):
        p, s, y = torch.randn(n, requires_grad=True), torch.randn(n), torch.randn(n)
        for margins in ("standard", "rank"):
            penalty_call = partial(
                fair_fit.Penalty(ds.Chi2(margins=margins), criterion="equalized_odds"), p, s, y
            )
            calls = (penalty_call, partial(compute_pointwise_chi2, y, p, s))
            compare_times(f"{margins}, {n} rows", *(lambda f=f: f().backward() for f in calls))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main([age, peers, sex, others, small_batches, penalty])
