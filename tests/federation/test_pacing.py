from unittest.mock import MagicMock

import pytest
from nvflare.apis.event_type import EventType

from ocufed.federation.server import components as pacing

ASKS, GETS = EventType.BEFORE_PROCESS_TASK_REQUEST, EventType.AFTER_TASK_DATA_FILTER
ANSWERS = EventType.AFTER_PROCESS_SUBMISSION


@pytest.mark.parametrize(("asks_at", "wait"), [(30, 0.01), (30.2, 0.11), (40, 0.81), (600, 1)])
def test_a_site_asks_often_just_after_its_answer_and_seldom_later(monkeypatch, asks_at, wait):
    component, context = pacing.Pacing(), MagicMock()
    monkeypatch.setattr(pacing, "time", MagicMock(**{"monotonic.side_effect": [0, 30, asks_at]}))
    for event in (GETS, ANSWERS, ASKS):
        component.handle_event(event, context)
    assert context.get_prop().config.task_request_interval == pytest.approx(wait)
