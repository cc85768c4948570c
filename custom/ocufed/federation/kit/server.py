"""Components of the server's own process, which outlives the jobs."""

from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import RunProcessKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage


class KitStorage(FilesystemStorage):
    """A store in the server's kit, wherever that lies. FLARE's is in /tmp, which a reboot empties."""

    def __init__(self, folder: str = ".") -> None:
        # The server runs in its kit.
        super().__init__(str(Path(folder).resolve()))


class Caretaker(FLComponent):
    """Ends the jobs that FLARE would show as running for ever."""

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        engine = fl_ctx.get_engine()
        if event_type == EventType.SYSTEM_START and engine.job_runner:
            engine.job_runner.update_unfinished_jobs(fl_ctx)
        elif event_type == EventType.CLIENT_HEARTBEAT_PROCESSED:
            # A site that was restarted has a new token, and no part in the jobs that began before.
            for job, process in list(engine.run_processes.items()):
                for token, site in process[RunProcessKey.PARTICIPANTS].items():
                    if token not in engine.client_manager.clients:
                        engine.notify_dead_job(job, site.name, "restarted")
