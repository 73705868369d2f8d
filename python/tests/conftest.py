import contextlib

import pytest

import cuslab


@pytest.fixture(autouse=True)
def no_pool_is_left():
    yield
    with contextlib.suppress(cuslab.Error):
        cuslab.shutdown()
    with pytest.raises(cuslab.Error, match="has no pool"):
        cuslab.status()
