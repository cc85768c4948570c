"""Flower's simulation. One actor has all the cores, so its data stay cached and no sites fight."""

from flwr.simulation import run_simulation

from flower_apps import client, server
from work import SITES, SPEC

if __name__ == "__main__":
    resources = {"num_cpus": SPEC["threads"], "num_gpus": float(SPEC["device"] == "cuda")}
    backend = {
        "client_resources": resources,
        "init_args": {"num_cpus": SPEC["threads"], "include_dashboard": False},
    }
    run_simulation(server, client, len(SITES), backend_config=backend)
