import pytest

from support.native import Host


@pytest.fixture(params=["gcc", "asan", "tsan", "clang", "aarch64"])
def host(request):
    return Host(request.param)
