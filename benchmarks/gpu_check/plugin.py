"""A pytest plugin that gives each test a time limit, and its line in the journal with the figures that it recorded."""

import pytest

from benchmarks.gpu_check.journal import FAILED, NOT_RUN, PASSED, Journal, Run
from benchmarks.gpu_check.machine import leave_if_the_device_is_lost


class Recorder:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._reports: list[pytest.TestReport] = []
        journal.start_clock()  # for the imports

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        done = self._journal.results()
        items[:] = [item for item in items if _name(item.nodeid) not in done]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._reports.clear()
        self._journal.begin(_name(nodeid))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        outcome, note, figures = PASSED, "", dict(self._reports[-1].user_properties)
        for report in reversed(self._reports):
            if report.failed:
                crash = getattr(report.longrepr, "reprcrash", None)
                outcome, note = FAILED, f"{crash.message if crash else 'It failed.'}\n{report.longreprtext}"
            elif isinstance(report.longrepr, tuple) and outcome == PASSED:
                outcome, note = NOT_RUN, report.longrepr[2].removeprefix("Skipped: ")
        self._journal.end(_name(nodeid), outcome, note, figures)
        if figures:
            print(f"\n{_name(nodeid)}:", ", ".join(f"{name} {value:.1e}" for name, value in figures.items()))
        if outcome == FAILED:
            leave_if_the_device_is_lost()


def _name(nodeid: str) -> str:
    return nodeid.rpartition("::")[2]


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Recorder(Journal(Run.of_this_process())))
