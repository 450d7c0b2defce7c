"""`model train`, on made-up times that follow a rule which the analytic cost does not know."""

import json
import random

from conftest import COMMAND, run

GPU = "A made-up GPU\t90 132 232448 52428800 1.98 3352"


def made_up_us(explained, kernel, estimate):
    m = int(explained["problem"].split()[2][2:])
    return estimate * (0.6 if ("cluster=1x1" in kernel) == (m > 1000) else 1) * random.uniform(0.99, 1.01)


def test_training_learns_what_the_analytic_cost_misses(tmp_path, monkeypatch):
    monkeypatch.setenv("WARPSMITH_HOME", str(tmp_path))
    monkeypatch.setenv("WARPSMITH_MODEL", "none")
    random.seed(1)
    lines = ["warpsmith measurements 1"]
    for _ in range(120):
        problem = f"gemm f16 m={int(2 ** random.uniform(7, 13))} n={512 * random.randint(1, 8)} k=1024"
        explained = json.loads(run(COMMAND, "explain", problem, "--target", "h100", "--all", "--json").stdout)
        ranked = [explained, *explained["runners_up"]]
        times = (f"{made_up_us(explained, c['kernel'], c['estimate_us'])} {c['kernel']}" for c in ranked)
        lines.append("\t".join([GPU, problem, *times]))
    (tmp_path / "data.tsv").write_text("\n".join(lines) + "\n")
    monkeypatch.delenv("WARPSMITH_MODEL")

    trained = run(COMMAND, "model", "train", tmp_path / "data.tsv", "--hold-out", problem, "--json")
    held_out = {row["name"]: row for row in map(json.loads, trained.stdout.splitlines())}
    assert held_out["model"]["first"] > 0.97
    assert held_out["random"]["first"] < held_out["analytic"]["first"] < 0.93
    assert f"the model {tmp_path}/sm_90.model" in run(COMMAND, "explain", problem, "--target", "h200").stdout
    assert (
        "needs a GPU's name" in run(COMMAND, "model", "eval", "/dev/stdin", input=f"{lines[0]}\nx\n", status=2).stderr
    )
