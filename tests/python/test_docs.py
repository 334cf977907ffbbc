"""The samples in the README and the docs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import replayring as rr

ROOT = Path(__file__).parents[2]


def samples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return "\n".join(found)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/algorithms.md"])
def test_the_python_samples_run(page):
    result = subprocess.run([sys.executable, "-c", samples(page, "python")], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_the_sample_config_serves_its_table(serve, tmp_path):
    config = tmp_path / "replay.yaml"
    config.write_text(samples("docs/configuration.md", "yaml"))
    with rr.connect(serve("--config", str(config)).address) as client:
        table = client.info("replay").table
    assert (table.capacity, table.min_steps) == (50_000, 10_000)
    assert table.fields["obs"]["pixels"] == rr.Field("uint8", (84, 84))
