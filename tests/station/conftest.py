import pytest

from offnorm.runtime.line import latest
from offnorm.runtime.station import camera, worker


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """For the stations in this process."""
    monkeypatch.setattr(latest, "LOOK_EVERY_S", 0.03)
    monkeypatch.setattr(worker, "IDLE_S", 0.02)
    monkeypatch.setattr(camera, "RETRY_S", 0.02)
