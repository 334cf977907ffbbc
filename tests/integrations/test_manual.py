"""The samples in the pages about the adapters."""

import pytest

from samples import samples


@pytest.mark.filterwarnings("ignore:.*is set to None")
@pytest.mark.parametrize("page", ["integrations", "sb3", "minari"])
def test_the_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    exec("\n".join(samples(f"docs/{page}.md", "python")), {})  # In this process, which has the imports.
