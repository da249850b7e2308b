import pytest

from support.repos import temporary_repo


@pytest.fixture
def repo(tmp_path):
    with temporary_repo(tmp_path) as made:
        yield made
