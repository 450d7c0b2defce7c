"""Draws docs/performance.svg from docs/performance.jsonl."""

import statistics

import matplotlib.pyplot as plt
from figures import LAYERS, read


def main() -> None:
    rows = [row for row in read(LAYERS) if "vendor_us" in row and row["workload"] != "drawn"]
    speedups: dict[str, list[float]] = {}
    for row in rows:
        card = row["device"].split()[1]
        speedups.setdefault(f"{row['workload']} ({card})", []).append(row["vendor_us"] / row["us"])
    means = dict(
        sorted(
            ((name, statistics.geometric_mean(values)) for name, values in speedups.items()), key=lambda pair: pair[1]
        )
    )

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "warpsmith", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(7, 0.9 + 0.27 * len(means)), layout="constrained")
    axes.axvline(1, color="0.4", linewidth=1)
    for height, (name, mean) in enumerate(means.items()):
        axes.scatter(speedups[name], [height] * len(speedups[name]), s=18, color="#1668c4", alpha=0.4, linewidths=0)
        axes.scatter([mean], [height], marker="|", s=200, color="#c4500f", linewidths=2.5)
    axes.set_yticks(range(len(means)), [f"{name}  {mean:.2f}" for name, mean in means.items()])
    axes.set_ylim(-0.6, len(means) - 0.4)
    axes.set_xscale("log")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.minorticks_off()
    axes.set_xlabel("Speed-up over cuBLAS and cuDNN: rows and their mean")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(LAYERS.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
