import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def _kernel_cache(tmp_path_factory):
    """Tests leave the user's cache alone, unless they are pointed at one."""
    os.environ.setdefault("SADSL_CACHE", str(tmp_path_factory.mktemp("cache")))
