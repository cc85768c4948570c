"""FedAvg (McMahan et al. 2017): the mean of the sites' models, weighted by their training images.

With one site it is ordinary training, so local and pooled arms use it too.
"""

from ocufed.methods.local_steps import LocalSteps
from ocufed.methods.method import WITHOUT_FEDERATION
from ocufed.recipe import Recipe


class FedAvg(LocalSteps):
    name = "fedavg"

    def sentence(self, arm: Recipe) -> str:
        averaged = "the sites' models were averaged after each round, weighted by training images (FedAvg)"
        return WITHOUT_FEDERATION.get(arm.scope, averaged)
