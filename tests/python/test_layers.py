"""The lint check that includes point only down the layers."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "cmake/layers.py"


@pytest.mark.parametrize(
    ("file", "included", "complaint"),
    [
        ("core/table/a.cc", "core/index/b.h", ""),
        ("core/index/a.h", "core/table/b.h", "core/index/a.h includes core/table/b.h"),
        ("client/grpc/a.cc", "server/b.h", "client/grpc/a.cc includes server/b.h"),
        ("core/a.cc", "vector", "core/a.cc is in no layer"),
    ],
)
def test_an_include_from_a_higher_layer_is_named(tmp_path, file, included, complaint):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{included}"\n')
    result = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True, check=False)
    assert (result.returncode != 0, result.stderr.startswith(complaint)) == (bool(complaint), True)
