"""Fits the networks of `warpsmith model train`. The command writes the training set, and reads the model's lines."""

import itertools
import json
import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

try:
    import torch
    from torch import Tensor, nn
except ModuleNotFoundError:
    print(json.dumps({"fatal": "training needs PyTorch: pip install 'warpsmith[train]'"}))
    sys.exit(1)

Row = tuple[list[float], float, float]
"""A candidate's features, its analytic estimate and its time."""

NETWORKS, WIDTHS = 4, (96, 48)
EPOCHS, FEWEST_STEPS, PROBLEMS_IN_BATCH, RATE, DECAY, DROPOUT = 100, 500, 32, 3e-3, 0.3, 0.1


class Examples(NamedTuple):
    """Problems by candidates, padded with candidates of no weight."""

    features: Tensor
    error: Tensor
    """Of the analytic estimate, in doublings."""
    weight: Tensor


def _examples(problems: list[list[Row]]) -> Examples:
    features, error, weight = [], [], []
    for rows in problems:
        values, estimate, us = (torch.tensor(column, dtype=torch.float32) for column in zip(*rows, strict=True))
        # Only the order of the fast candidates matters, and each problem counts the same.
        nearness = ((us.min() / us) ** 2).clamp(min=0.03)
        features.append(values)
        error.append((us / estimate).log2())
        weight.append(nearness / nearness.sum())
    return Examples(*(nn.utils.rnn.pad_sequence(each, batch_first=True) for each in (features, error, weight)))


def _loss(predicted: Tensor, batch: Examples) -> Tensor:
    residual = predicted - batch.error
    # What a problem's candidates share changes no ranking, so it counts for little.
    shared = (batch.weight * residual).sum(1, keepdim=True)
    own = nn.functional.smooth_l1_loss(residual, shared.expand_as(residual), reduction="none", beta=0.05)
    return (batch.weight * own).sum(1).mean() + 0.05 * shared.abs().mean()


def _train(examples: Examples) -> list[nn.Linear]:
    count, _, inputs = examples.features.shape
    layers = [nn.Linear(*pair) for pair in zip((inputs, *WIDTHS), (*WIDTHS, 1), strict=True)]
    network = nn.Sequential(layers[0], nn.ReLU(), nn.Dropout(DROPOUT), layers[1], nn.ReLU(), layers[2])
    batches = math.ceil(count / PROBLEMS_IN_BATCH)
    epochs = max(EPOCHS, FEWEST_STEPS // batches)
    optimizer = torch.optim.AdamW(network.parameters(), RATE, weight_decay=DECAY)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=epochs * batches)
    for _ in range(epochs):
        for chosen in torch.randperm(count).tensor_split(batches):
            batch = Examples(*(tensor[chosen] for tensor in examples))
            optimizer.zero_grad()
            _loss(network(batch.features)[..., 0], batch).backward()
            optimizer.step()
            schedule.step()
    return layers


@torch.no_grad()
def _spell(layers: list[nn.Linear], mean: Tensor, scale: Tensor) -> list[str]:
    """The network as one that reads raw features, and gives its share of the networks' mean."""
    layers[0].weight.div_(scale)
    layers[0].bias.sub_(layers[0].weight @ mean)
    for parameter in layers[-1].parameters():
        parameter.div_(NETWORKS)
    lines = ["network " + " ".join(str(layer.out_features) for layer in layers)]
    for layer in layers:
        units = torch.cat([layer.bias[:, None], layer.weight], 1).tolist()
        lines += ["unit " + " ".join(f"{number:.5g}" for number in unit) for unit in units]
    return lines


def fit(names: list[str], problems: list[list[Row]]) -> Iterator[str]:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # the order of sums, and so the model, would depend on the number of cores
    examples = _examples(problems)
    # A model that named a kind of kernel which it has never seen would be asked to judge it.
    seen = examples.features.flatten(0, 1).any(0)
    examples = examples._replace(features=examples.features[..., seen])
    real = examples.features[examples.weight > 0]
    # A feature that hardly varies here must not swamp the rest where it does.
    mean, scale = real.mean(0), real.std(0).clamp(min=0.25)
    examples = examples._replace(features=(examples.features - mean) / scale)
    yield "features " + " ".join(itertools.compress(names, seen.tolist()))
    for _ in range(NETWORKS):
        yield from _spell(_train(examples), mean, scale)


def main() -> None:
    request = json.load(sys.stdin)
    for line in fit(request["features"], request["problems"]):
        print(json.dumps({"line": line}))


if __name__ == "__main__":
    main()
