"""FedAdam's settings against FedAvg in a short study, on validation patients.

Give idrid and rahim. It trains ResNet-18 for three rounds, at a size that one core can afford, and at which
odir's disease cannot be learned. Half of the training patients validate instead. A figure is the mean of the
sites' AUCs after the last round, over the folds, and its gain has a paired 95% interval by patient.
"""

import click
import pandas as pd

from ocufed.cli import options
from ocufed.site.memory import reusing_memory
from tuning import difference, mean_area, validation_scores

SHORT = ("sites=[idrid, rahim]", "model.size=80", "train.rounds=3")
SETTINGS = ("server_lr: 0.01", "server_lr: auto", "server_lr: auto, beta1: 0.5", "server_lr: auto, beta1: 0")


@click.command(help=__doc__)
@options.sites
@options.changes
@click.option("--only", multiple=True, default=SETTINGS, help="An arm's settings, as YAML.")
@click.option("--fold", "folds", multiple=True, default=range(5), type=click.IntRange(0, 4))
def main(sites, changes, only, folds):
    def area_of(arm):
        with reusing_memory():
            parts = [validation_scores(sites, 0.5, [*SHORT, *changes], False, arm, None, k) for k in folds]
        return mean_area(pd.concat(parts))

    fedavg = area_of("{strategy: fedavg}")
    click.echo(f"{'FedAvg':36}{fedavg[0]:.3f}")
    for settings in only:
        fedadam = area_of(f"{{strategy: fedadam, {settings}}}")
        click.echo(f"{settings:36}{fedadam[0]:.3f}  gain {difference(fedadam, fedavg)}")


if __name__ == "__main__":
    main()
