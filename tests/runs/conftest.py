import pytest

from tests.runs.helpers import replace_figures


@pytest.fixture
def placeholder_figures(monkeypatch):
    replace_figures(monkeypatch)
