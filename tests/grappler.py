"""`--skip-grappler`: TensorFlow does not optimise the graphs of the tests' stand-in models.

It takes far longer to optimise such a graph than to run it. The default preset, every command that has a process of
its own, and all of `make test-all` are optimised as they are for users.
"""

import pytest

from tests import scheduling

OPTIMISED = (scheduling.DEFAULT_RUN, "test_verdicts")  # the second is about what optimising does to NaN


def pytest_addoption(parser):
    parser.addoption("--skip-grappler", action="store_true", help="do not optimise the graphs of stand-in models")


@pytest.hookimpl(tryfirst=True)  # before any fixture is made
def pytest_runtest_setup(item):
    import tensorflow as tf

    skips = item.config.getoption("--skip-grappler") and scheduling.group_of(item) not in OPTIMISED
    # Setting an option empties TensorFlow's cache of kernels, even if the value is the same.
    if skips != tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False):
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": skips})
