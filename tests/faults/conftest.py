"""Each scenario has a brief length, for every test run, and a full one, which gives the figures."""

import sys

import pytest

pytest_plugins = ["python.conftest"]

FULL_TIMEOUT = 3600


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the scenarios at full length")


def pytest_collection_modifyitems(config, items):
    if config.getoption("full"):
        for item in items:
            item.add_marker(pytest.mark.timeout(FULL_TIMEOUT))


def pytest_terminal_summary(terminalreporter):
    reports = [*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")]
    if terminalreporter.config.getoption("full"):
        for report in reports:
            if report.when == "call" and report.user_properties:
                terminalreporter.section(report.head_line, sep="-")
                for name, value in report.user_properties:
                    terminalreporter.line(f"{name}: {value}")


@pytest.fixture
def full(request):
    return request.config.getoption("full")


@pytest.fixture
def figure(record_property):
    """Takes a name and a value, to be printed after a full run."""
    return record_property


@pytest.fixture
def spawn(python):
    """Calls a function of one of the modules here in a process of its own. The arguments must be literals."""

    def spawn(function, *arguments):
        module, name = function.__module__, function.__name__
        return python(f"import sys; sys.path = {sys.path}; from {module} import {name}; {name}(*{arguments})")

    return spawn
