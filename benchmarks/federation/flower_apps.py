"""Flower's Message API: a ClientApp, and a ServerApp with its FedAvg."""

from functools import cache

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

import work
from monai_data import loader, site_loaders
from work import FIT, SITES

client, server = ClientApp(), ServerApp()


@cache
def _network():
    torch.set_num_threads(work.SPEC["threads"])
    return work.network()


def _received(message, context):
    model = _network()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    return model, *site_loaders(SITES[context.node_config["partition-id"]])


@client.train()
def train(message, context):
    model, training, _ = _received(message, context)
    number = message.content["config"]["server-round"]
    work.train(model, work.optimizer_for(model), training, number)
    work.note_update(model, number)
    metrics = MetricRecord({"num-examples": len(training.dataset)})
    return Message(
        RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message
    )


@client.evaluate()
def evaluate(message, context):
    model, _, validation = _received(message, context)
    metrics = MetricRecord(
        {"loss": work.validate(model, validation), "num-examples": len(validation.dataset)}
    )
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid, context):
    model, sites = work.network(start=True), len(SITES)
    strategy = FedAvg(min_train_nodes=sites, min_evaluate_nodes=sites, min_available_nodes=sites)
    result = strategy.start(grid, ArrayRecord(model.state_dict()), FIT["rounds"], timeout=86_400)
    model.load_state_dict(result.arrays.to_torch_state_dict())
    if work.CLASSIFIES:
        work.test(model, loader)
