import psutil
import pytest


@pytest.fixture(scope="session")
def isolated():
    if set(psutil.net_if_addrs()) != {"lo"}:
        pytest.skip("needs a network namespace with loopback alone: run the tests with scripts/test.sh")
