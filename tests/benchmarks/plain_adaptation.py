"""Jin's neural methods in eager torch, or in SKADA. Usage: DATA SEEDS plain|skada [DEVICE]"""

import copy
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.nn.functional import cross_entropy

EPOCHS, BATCH_SIZE, WARMUP_EPOCHS = 20, 512, 3


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(14, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU())
        self.head = nn.Linear(128, 2)

    def forward(self, x, sample_weight=None):
        return self.head(self.encoder(x))


class GradientReversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x, strength):
        context.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -context.strength * gradient, None


def compute_mmd(source, target):
    z, n = torch.cat([source, target]), len(source)
    norms = z.square().sum(1)
    distances = (norms[:, None] + norms - 2 * z @ z.T).clamp(min=0)
    bandwidth = distances.detach().sum() / (len(z) * (len(z) - 1))
    kernel = sum(torch.exp(distances * (-1 / (bandwidth * factor))) for factor in (0.25, 0.5, 1, 2, 4))
    return kernel[:n, :n].mean() + kernel[n:, n:].mean() - 2 * kernel[:n, n:].mean()


@torch.no_grad()
def compute_margins(network, x):
    return network(x).diff()[:, 0].cpu().numpy()


def train_with_torch(method, x, y, validation, unlabelled):
    network, domain_head = Network(), nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 2))
    optimizer = torch.optim.Adam(
        [*network.to(x.device).parameters(), *domain_head.to(x.device).parameters()], 1e-3
    )
    steps, best = math.ceil(len(y) / BATCH_SIZE), (-1, None)
    for epoch in range(EPOCHS):
        for step, rows in enumerate(torch.randperm(len(y), device=x.device).split(BATCH_SIZE)):
            progress = max(0, (epoch - WARMUP_EPOCHS + step / steps) / (EPOCHS - WARMUP_EPOCHS))
            source = network.encoder(x[rows])
            loss = cross_entropy(network.head(source), y[rows])
            if method != "none" and (progress or method != "mmd"):
                target = network.encoder(
                    unlabelled[torch.randint(len(unlabelled), (len(rows),), device=x.device)]
                )
                if method == "deep-coral":
                    loss = loss + (torch.cov(source.T) - torch.cov(target.T)).square().sum() / (4 * 128**2)
                elif method == "mmd":
                    loss = loss + progress * compute_mmd(source, target)
                else:
                    embeddings, strength = torch.cat([source, target]), 2 / (1 + math.exp(-10 * progress)) - 1
                    embeddings = (
                        GradientReversal.apply(embeddings, strength)
                        if method == "dann"
                        else embeddings.detach()
                    )
                    loss = loss + cross_entropy(
                        domain_head(embeddings), torch.arange(len(embeddings), device=x.device) // len(rows)
                    )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if (auc := roc_auc_score(validation[1], compute_margins(network, validation[0]))) > best[0]:
            best = auc, copy.deepcopy(network)
    return best[1]


def train_with_skada(method, x, y, _validation, unlabelled):
    """Return the last epoch. Unlike the other trainers, this one does not evaluate on validation rows."""
    from skada.deep import DANN, DeepCoral, SourceOnly

    options = {"max_epochs": EPOCHS, "batch_size": BATCH_SIZE, "lr": 1e-3, "optimizer": torch.optim.Adam}
    options |= {"train_split": None, "verbose": 0, "layer_name": "encoder"}
    if method == "dann":
        head = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1), nn.Sigmoid(), nn.Flatten(0))
        model = DANN(Network(), domain_classifier=head, **options)
    else:
        model = (SourceOnly if method == "none" else DeepCoral)(Network(), **options)
    domain_labels = np.repeat([1, -2], [len(x), len(unlabelled)])
    model.fit(
        torch.cat([x, unlabelled]).numpy(),
        np.append(y, np.full(len(unlabelled), -1)),
        sample_domain=domain_labels,
    )
    return model.module_.base_module_


def main(directory, seed_count, library, device="cpu"):
    ip, ble = (pd.read_csv(directory / name / "windows.csv") for name in ("ip", "ble"))
    train, methods = train_with_torch, ("none", "deep-coral", "mmd", "dann", "no-grl")
    if library == "skada":
        train, methods = train_with_skada, ("none", "deep-coral", "dann")
    for seed in range(seed_count):
        source, holdout = train_test_split(ip, train_size=0.7, stratify=ip.label, random_state=seed)
        validation_rows = train_test_split(
            holdout, train_size=0.5, stratify=holdout.label, random_state=seed
        )[0]
        partitions = (
            source,
            validation_rows,
            *train_test_split(ble, train_size=0.5, stratify=ble.label, random_state=seed),
        )
        scaler = StandardScaler().fit(source.drop(columns="label"))
        x, validation, unlabelled, test = (
            torch.tensor(scaler.transform(partition.drop(columns="label")), device=device).float()
            for partition in partitions
        )
        for method in methods:
            torch.manual_seed(seed)
            network = train(
                method,
                x,
                torch.tensor(source.label.to_numpy(), device=device),
                (validation, validation_rows.label),
                unlabelled,
            )
            scores, y = compute_margins(network, test), partitions[-1].label
            print(method, seed, roc_auc_score(y, scores), average_precision_score(y, scores))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
