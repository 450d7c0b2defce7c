"""The code in docs/guides.md, and the docs' tables."""

import re
import sys

import pytest
import torch
from conftest import SOURCE, run

PRELUDE, *PROGRAMS = re.findall(r"```python\n(.*?)```", (SOURCE / "docs/guides.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("program", PROGRAMS, ids=range(len(PROGRAMS)))
def test_a_guide_runs(program, device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch._dynamo.reset()
    with torch._inductor.config.patch(freezing=False):
        exec(PRELUDE.replace('"cuda"', repr(device)) + program, {})
    assert {path.name for path in tmp_path.iterdir()} == set(re.findall(r'"(\w+\.(?:csv|pt2))"', program))


def test_the_tables_are_those_of_the_figures():
    run(sys.executable, SOURCE / "scripts/tables.py", "--check")
