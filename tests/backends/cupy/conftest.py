import pytest


@pytest.fixture
def standin(request, cupy):
    """CuPy's stand-in, for what only that can count or has: a ledger, and a second device."""
    if not request.config.getoption("--standin"):
        pytest.skip("needs --standin")
    return cupy
