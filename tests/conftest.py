import os
import tempfile

import pytest
from hypothesis import settings

from testbed.hosts import NAMES, get_host

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Many tests compile the same programs. JAX does not lock its cache, so each worker has its own."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(params=NAMES)
def host(request):
    pytest.importorskip(request.param)
    return get_host(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        slow = {x for mark in item.iter_markers("long_with") for x in mark.args}
        if item.path.parent.name == "long" or (slow and slow & set(item.callspec.id.split("-"))):
            item.add_marker(pytest.mark.long)
