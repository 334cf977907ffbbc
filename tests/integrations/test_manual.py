"""The samples of docs/integrations.md."""

import minari
import pytest

from samples import samples


@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_the_samples_run(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    exec("\n".join(samples("docs/integrations.md", "python")), {})  # In this process, which has the imports.
    assert len(minari.load_dataset("cartpole/random-v0")) == 20
