"""The order in which pytest-xdist's workers get the tests, so that none waits for another or finishes alone."""

import pytest

DEFAULT_RUN = "default"
BROWSER = "review_page"  # a folder whose tests share one
# Files that share a slow fixture.
TOGETHER = {"test_updates": "test_chains", "test_roi": "test_chains"}
# The longest first. All other groups follow, and are short enough to even out the end.
FIRST = (
    DEFAULT_RUN,
    "test_chains",
    "test_conditions",
    "test_pipeline",
    "test_interruptions",
    "test_slides",
    "test_released_a1e3b4c",
    "test_kubeflow",
)


def group_of(test):
    """One worker trains the default preset and takes every test of it. Otherwise a file's tests stay together."""
    if "run" in test.fixturenames:
        return DEFAULT_RUN
    return BROWSER if test.path.parent.name == BROWSER else TOGETHER.get(test.path.stem, test.path.stem)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    for test in items:
        test.add_marker(pytest.mark.xdist_group(group_of(test)))
    place = {group: number for number, group in enumerate(FIRST)}
    items.sort(key=lambda test: place.get(group_of(test), len(FIRST)))
