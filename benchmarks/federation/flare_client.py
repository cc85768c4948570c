"""A site of the stock NVFlare contender, with the Client API."""

import nvflare.client as flare

import work
from monai_data import site_loaders

flare.init()
site, model = flare.get_site_name(), work.network()
optimizer = work.optimizer_for(model)
training, validation = site_loaders(site)
while flare.is_running():
    received = flare.receive()
    model.load_state_dict(received.params)
    loss = work.validate(model, validation)
    work.train(model, optimizer, training, received.current_round + 1)
    work.note_update(model, received.current_round + 1)
    weights = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    meta = {"NUM_STEPS_CURRENT_ROUND": len(training.dataset)}
    flare.send(flare.FLModel(params=weights, metrics={"loss": loss}, meta=meta))
