"""A pytest plugin that reports each test at once, in GoogleTest's words, so that a crash or a kill loses nothing."""

import pytest

_outcome: tuple[str, str] = ("OK", "")


def _say(text: str) -> None:
    print(f"\n{text}", flush=True)  # Pytest leaves its own line of dots unfinished.


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if not report.passed:  # The module counts as one test.
        _say("[==========] Running 1 test")
        pytest_runtest_logstart(report.nodeid)
        pytest_runtest_logreport(report)
        pytest_runtest_logfinish(report.nodeid)


def pytest_collection_finish(session: pytest.Session) -> None:
    _say(f"[==========] Running {len(session.items)} tests")


def pytest_runtest_logstart(nodeid: str) -> None:
    global _outcome
    _outcome = "OK", ""
    _say(f"[ RUN ] {nodeid}")


def pytest_runtest_logreport(report: pytest.TestReport | pytest.CollectReport) -> None:
    global _outcome
    if report.failed:
        _outcome = "FAILED", ""
        _say("\n".join([report.longreprtext, *(text for _, text in report.sections)]))
    elif report.skipped and _outcome[0] == "OK":
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
        _outcome = "SKIPPED", reason.removeprefix("Skipped: ")


def pytest_runtest_logfinish(nodeid: str) -> None:
    _say(f"[ {_outcome[0]} ] {nodeid}\t{_outcome[1]}")


def pytest_sessionfinish(session: pytest.Session, exitstatus: int) -> None:
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:  # A shard may get none. A stage without any is "not run".
        session.exitstatus = pytest.ExitCode.OK
