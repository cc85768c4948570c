"""Components of the server's own process, which outlives the jobs."""

from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage

from ocufed.federation.internals import end_abandoned_jobs, report_restarted_sites
from ocufed.federation.kit.folder import set_environment


class KitStorage(FilesystemStorage):
    """A job store inside the server's kit. FLARE's default is in /tmp, which a reboot empties."""

    def __init__(self, folder: str = ".") -> None:
        # The server runs in its kit.
        super().__init__(str(Path(folder).resolve()))


class JobReaper(FLComponent):
    """Ends jobs whose server or site was restarted, which FLARE would show as running for ever."""

    def __init__(self) -> None:
        super().__init__()
        # FLARE builds this class as the server starts, so every job's process inherits these settings.
        set_environment()

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.SYSTEM_START:
            end_abandoned_jobs(fl_ctx)
        elif event_type == EventType.CLIENT_HEARTBEAT_PROCESSED:
            report_restarted_sites(fl_ctx)
