"""The fixtures of tests/python."""

pytest_plugins = ["python.conftest"]
