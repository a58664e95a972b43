import pytest
from hypothesis import settings

from testbed.hosts import NAMES, get_host

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=NAMES)
def host(request):
    pytest.importorskip(request.param)
    return get_host(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "long":
            item.add_marker(pytest.mark.long)
