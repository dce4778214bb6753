import pytest

from support import CLI, QUICK


@pytest.fixture(params=["record", "nsys"])
def launcher(request):
    if request.param == "nsys":
        request.getfixturevalue("nsys")
    return [*CLI, request.param, *QUICK * (request.param == "nsys")]
