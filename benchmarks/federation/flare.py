"""Stock NVFlare: the FedAvg recipe in the simulator."""

from pathlib import Path

import torch
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.recipe import SimEnv

import work
from work import FIT, SITES, SPEC

if __name__ == "__main__":
    recipe = FedAvgRecipe(
        model={"class_path": "flare_model.Start", "args": {}},
        min_clients=len(SITES),
        num_rounds=FIT["rounds"],
        train_script=str(Path(__file__).with_name("flare_client.py")),
        key_metric="loss",
        key_metric_mode="min",
    )
    folder = recipe.execute(SimEnv(clients=SITES, workspace_root=f"{SPEC['out']}/flare")).get_result()
    if work.CLASSIFIES:
        from monai_data import loader

        torch.set_num_threads(SPEC["threads"])
        model = work.network()
        model.load_state_dict(
            torch.load(next(Path(folder).rglob("FL_global_model.pt")), weights_only=True)["model"]
        )
        work.test(model, loader)
