import pytest
from hypothesis import settings

from testbed.hosts import NAMES, get_host

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=NAMES)
def host(request):
    pytest.importorskip(request.param)
    return get_host(request.param)
