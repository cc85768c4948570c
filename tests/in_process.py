"""A job's own workflows, executors and gates, joined by function calls in place of FLARE's network.

A real FLARE run spends most of a minute starting. tests/deployment shows that both give the same bits.
"""

import copy
import json
import shutil
import uuid
from functools import cache
from importlib import import_module

from nvflare.apis.client import Client
from nvflare.apis.controller_spec import ClientTask, TaskCompletionStatus
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_context import FLContextManager
from nvflare.apis.signal import Signal
from nvflare.apis.workspace import Workspace
from nvflare.lighter.utils import Identity, generate_cert, generate_keys, serialize_cert, serialize_pri_key
from safetensors.numpy import load_file

from ocufed.data.overlap import rows_that_train_elsewhere
from ocufed.federation.job import write_job
from ocufed.federation.shareables import read_config
from ocufed.models.given import with_given
from ocufed.release.ledger_setup import set_up_ledger
from ocufed.stored.runs import read_run
from ocufed.study.loading import load_study, read_study_file
from ocufed.study.policy import Policy, Simulation, SiteSettings, read_site_settings, settings_name


class PowerCut(BaseException):
    """Raised by a hook, it ends everything at once, and no handler tidies up."""


def build(config):
    module, _, name = config["path"].rpartition(".")
    return getattr(import_module(module), name)(**config["args"])


@cache
def identity(name, issuer="project"):
    """A key and a certificate, as FLARE's provisioning makes them."""
    key, public = generate_keys()
    signer = key if name == issuer else identity(issuer, issuer)[0]
    return key, generate_cert(Identity(name), Identity(issuer), signer, public, ca=name == issuer)


def write_credentials(startup, name):
    key, certificate = identity(name)
    (startup / "client.key").write_bytes(serialize_pri_key(key))
    (startup / "client.crt").write_bytes(serialize_cert(certificate))
    (startup / "rootCA.pem").write_bytes(serialize_cert(identity("project", "project")[1]))
    (startup / "fed_client.json").write_text(json.dumps({"servers": [{"identity": "hub"}]}))


class Engine:
    def __init__(self, kit, name, job, job_id, sites=()):
        role, app = ("server", "app_server") if name == "server" else ("client", "app_site")
        shutil.copytree(job / app, kit / job_id / f"app_{name}")
        self.config = json.loads((job / app / "config" / f"config_fed_{role}.json").read_text())
        self.components = {each["id"]: build(each) for each in self.config["components"]}
        self.get_workspace = lambda: Workspace(str(kit), name)
        self.new_context = FLContextManager(self, name, job_id).new_context
        self.get_component, self.get_all_components = self.components.get, lambda: self.components
        self.get_clients = lambda: [Client(site, site) for site in sites]
        self.abort = Signal()

    def fire_event(self, event, fl_ctx):
        for component in self.components.values():
            component.handle_event(event, fl_ctx)
        if event == EventType.FATAL_SYSTEM_ERROR:
            self.abort.trigger(True)


class Federation:
    """Hooks take (site, task, config, shareable).

    `before` sees the task, and may return False to keep the site silent. `inside` may replace an answer
    before the site's gate, and `outside` after it.
    """

    def __init__(self, folder, sites, policy=None, public=None):
        self.folder, self.sites, self.policy, self.public = folder, sites, policy or {}, public or {}
        self.before = self.inside = self.outside = lambda site, task, config, shareable: None
        self.answers, self.lost = [], set()
        self.simulated = True
        self.set_up = set()
        """The sites whose ledger has been made. Each is made once, as `ocufed site setup` would."""
        for name in ("server", *sites):
            for part in ("startup", "local"):
                (folder / name / part).mkdir(parents=True, exist_ok=True)

    def run(self, study, *changes, resume=False, init=None, given=None):
        """Runs a job to its end, and returns the record in its download."""
        job, earlier = self.folder / "jobs" / str(uuid.uuid4()), self.job_id if resume else None
        write_job(
            with_given(read_study_file(study, changes), given), job, init=init, resume=earlier, tracking=False
        )
        return self.submit(job, resume)

    def submit(self, job, resume=False):
        study, job_id = load_study(job / "app_server" / "config" / "study.yaml"), str(uuid.uuid4())
        self.job_id, self.run_id = job_id, self.run_id if resume else job_id
        self._executors = {name: self._start_site(name, study, job) for name in self.sites}
        server = Engine(self.folder / "server", "server", job, job_id, list(self.sites))
        self.server = server
        server.fire_event(EventType.START_RUN, server.new_context())
        for config in server.config["workflows"]:
            workflow = build(config)
            workflow.communicator = self
            workflow.initialize(server.new_context())
            workflow.control_flow(server.abort, server.new_context())
            if server.abort.triggered:
                break
        server.fire_event(EventType.ABOUT_TO_END_RUN, server.new_context())
        server.fire_event(EventType.END_RUN, server.new_context())
        self.download = self.folder / "server" / job_id / "ocufed"
        return read_run(self.download)

    def weights(self):
        """Every model file of the last job, at the server and at the sites."""
        folders = {"server": self.download} | {name: self.output(name) for name in self.sites}
        return {
            f"{name}/{path.relative_to(folder / 'models').with_suffix('')}": load_file(path)
            for name, folder in folders.items()
            for path in sorted(folder.glob("models/**/*.safetensors"))
        }

    def output(self, site):
        return self.folder / site / "results" / ("" if self._pooled else self.run_id)

    def settings(self, site):
        return read_site_settings(self.folder / site / "local" / settings_name(site))

    def _start_site(self, name, study, job):
        kit = self.folder / name
        self._pooled = self.simulated and any(arm.scope == "pooled" for arm in study.arms.values())
        simulation = Simulation(
            pool={site: self.sites[site] for site in study.sites},
            features={site: self.folder / site / "results" / "features" for site in self.sites},
            runs={site: self.folder / site / "results" for site in study.sites},
            copies=rows_that_train_elsewhere(study, self.sites, self.public) if self._pooled else {},
            turn=self.folder / "turn",
        )
        settings = SiteSettings(
            folder=self.sites[name],
            ledger=self.folder / "ledgers" / name,
            public=self.public,
            policy=Policy(**{"studies": "any"} | self.policy),
            simulation=simulation if self._pooled else None,
        )
        (kit / "local" / settings_name(name)).write_text(settings.model_dump_json())
        if study.privacy.epsilon and name not in self.set_up:
            set_up_ledger(self.settings(name))
            self.set_up.add(name)
        if study.privacy.secure_aggregation:
            write_credentials(kit / "startup", name)
        engine = Engine(kit, name, job, self.job_id)
        gate = build(engine.config["task_result_filters"][0]["filters"][0])
        return engine, build(engine.config["executors"][0]["executor"]), gate

    # What a controller asks of its communicator.

    def broadcast(self, task, fl_ctx, sites, *limits):
        config, silent = read_config(task.data), False
        # Against the order of names, which the sums must not depend on.
        for site in sorted(sites, reverse=True):
            engine, executor, gate = self._executors[site]
            if self.before(site, task.name, config, task.data) is False:
                silent = True
                continue
            context = engine.new_context()
            answer = executor.execute(task.name, copy.deepcopy(task.data), context, engine.abort)
            answer = gate.process(self.inside(site, task.name, config, answer) or answer, context)
            answer = self.outside(site, task.name, config, answer) or answer
            self.answers.append((site, task.name, config, answer))
            client_task = ClientTask(Client(site, site), task)
            client_task.result = copy.deepcopy(answer)
            task.result_received_cb(client_task, fl_ctx)
        if task.completion_status is None:
            task.completion_status = TaskCompletionStatus.TIMEOUT if silent else TaskCompletionStatus.OK

    def get_client_disconnect_time(self, site):
        return 1.0 if site in self.lost else None
