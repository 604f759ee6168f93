import pytest

from tests.faults.rig import KINDS, MODES
from tests.support.postgres import ROLE


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(params=MODES)
def mode(request):
    return request.param


@pytest.fixture
def set_default(postgres):
    """`set_default(name, value)` changes a setting for the ordinary role's new connections."""
    yield lambda name, value: postgres.sql(f"alter role {ROLE} set {name} = '{value}'")
    postgres.sql(f"alter role {ROLE} reset all")
