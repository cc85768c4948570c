from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace
from unittest.mock import MagicMock

from nvflare.apis.event_type import EventType

from ocufed.federation.server import pacing as module


def held_requests(monkeypatch, seconds):
    """The component, and what FLARE calls for a site's request."""
    monkeypatch.setattr(module, "_LONGEST_HOLD", seconds)
    pacing, context = module.Pacing(), MagicMock()
    runner = context.get_prop()
    runner.process_task_request = lambda client, _: f"task for {client.name}"
    for _ in range(2):
        pacing.handle_event(EventType.BEFORE_PROCESS_TASK_REQUEST, context)
    return pacing, lambda site: runner.process_task_request(SimpleNamespace(name=site), context)


def test_a_request_waits_until_its_own_site_is_called(monkeypatch):
    pacing, ask = held_requests(monkeypatch, 60)
    pacing.call(["north"])
    with ThreadPoolExecutor(3) as pool:
        assert pool.submit(ask, "north").result(10) == "task for north"
        north, south = pool.submit(ask, "north"), pool.submit(ask, "south")
        pacing.call(["south"])
        assert south.result(10) == "task for south" and not wait([north], 0.1).done
        pacing.call(["north"])
        assert north.result(10) == "task for north"


def test_a_site_that_is_never_called_still_gets_an_answer(monkeypatch):
    assert held_requests(monkeypatch, 0.01)[1]("north") == "task for north"
