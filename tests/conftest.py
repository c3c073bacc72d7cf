import os

import pytest

from support import Project

pytest_plugins = ["lowtide.testing"]


@pytest.fixture(scope="session", autouse=True)
def own_load_cache(tmp_path_factory):
    os.environ["LOWTIDE_CACHE_DIR"] = str(tmp_path_factory.mktemp("load-cache"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
