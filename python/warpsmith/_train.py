"""Fits the trees of `warpsmith model train`. The command writes the training set and reads the trees."""

import json
import sys
from collections.abc import Iterator
from typing import Any

TREES, DEPTH, RATE = 200, 6, 0.06


def _spelt(tree: Any, node: int = 0) -> str:
    if tree.children_left[node] < 0:
        return f"{RATE * tree.value[node, 0, 0]:.4g}"
    left, right = (_spelt(tree, children[node]) for children in (tree.children_left, tree.children_right))
    return f"{tree.feature[node]}<{tree.threshold[node]:.9g} {left} {right}"


def fit(problems: list[list[tuple[list[float], float, float]]]) -> Iterator[str]:
    """Boosts trees on the error of the analytic estimate, in doublings, relative to each problem's other candidates."""
    import numpy as np
    from sklearn.tree import DecisionTreeRegressor

    rows = [row for problem in problems for row in problem]
    features = np.array([row[0] for row in rows], np.float32)
    estimate, us = (np.array([row[i] for row in rows]) for i in (1, 2))
    group = np.repeat(np.arange(len(problems)), [len(problem) for problem in problems])
    best = np.array([min(row[2] for row in problem) for problem in problems])
    # Only the order of the fast candidates matters, and each problem counts the same.
    weight = np.maximum((best[group] / us) ** 4, 0.02)
    weight /= np.bincount(group, weight)[group]

    error = np.log2(us / estimate)
    for seed in range(TREES):
        # What a problem's candidates share changes no ranking, so no tree is spent on it.
        error -= np.bincount(group, weight * error)[group]
        tree = DecisionTreeRegressor(max_depth=DEPTH, min_samples_leaf=8, max_features=0.4, random_state=seed)
        error -= RATE * tree.fit(features, error, sample_weight=weight).predict(features)
        yield _spelt(tree.tree_)


def main() -> None:
    try:
        for tree in fit(json.load(sys.stdin)["problems"]):
            print(json.dumps({"tree": tree}))
    except ImportError:
        print(json.dumps({"fatal": "training needs scikit-learn: pip install 'warpsmith[train]'"}))


if __name__ == "__main__":
    main()
