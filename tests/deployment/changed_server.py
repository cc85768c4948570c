"""A component for the server's kit, which makes FLARE's real server ask for what no study asks."""

import json
import threading
import time
import uuid
from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.shareable import Shareable
from nvflare.fuel.f3.message import Message
from nvflare.private.admin_defs import Message as AdminMessage

ASKED, ANSWERED = "asked.json", "answered.json"


class ChangedServer(FLComponent):
    def __init__(self, wanted):
        """Every task carries a cookie that names the file `wanted`. FLARE returns cookies with the answer."""
        super().__init__()
        datum = {"datum_id": str(uuid.uuid4()), "datum_type": "file", "value": wanted, "dot": 0}
        cookie = {"__fobs_type__": "nvflare.fuel.utils.fobs.datum.Datum", "__fobs_data__": {"data": datum}}
        add_cookie = Shareable.add_cookie

        def add_both(task, name, data):
            add_cookie(task, name, data)
            add_cookie(task, "file", cookie)

        Shareable.add_cookie = add_both

    def handle_event(self, event_type, fl_ctx):
        if event_type == EventType.SYSTEM_START:
            threading.Thread(target=serve, args=(fl_ctx.get_engine().get_cell(),), daemon=True).start()


def serve(cell):
    def disguise(message):
        if message.get_header("cn__conn_url"):
            message.set_header("cn__origin", "stranger")

    cell.core_cell.add_outgoing_request_filter("*", "*", disguise)
    while True:
        time.sleep(0.02)
        if Path(ASKED).exists():
            request = json.loads(Path(ASKED).read_text())
            Path(ASKED).unlink()
            Path("partial").write_text(json.dumps(send(cell, **request)))
            Path("partial").rename(ANSWERED)


def send(cell, target, channel, topic, body="", archive=None, headers=None, connect_to=None, stream=False):
    payload = Shareable()
    if channel == "admin":
        payload = AdminMessage(topic, Path(archive).read_bytes() if archive else body)
        payload.set_headers(headers)
    message = Message({"cn__conn_url": connect_to} if connect_to else {}, payload)
    timeout = 2 if stream or connect_to else 30
    reply = (cell if stream else cell.core_cell).send_request(
        channel=channel, topic=topic, target=target, request=message, timeout=timeout
    )
    content = reply.payload.body if isinstance(reply.payload, AdminMessage) else reply.payload
    return {
        "code": reply.get_header("cn__return_code"),
        "text": f"{reply.get_header('cn__error', '')}{content}",
    }
