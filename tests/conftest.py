import pytest

from support import Project

pytest_plugins = ["lowtide.testing"]


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
