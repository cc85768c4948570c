"""FLARE's server builds its first model from a class."""

from torch import nn

import work


class Start(nn.Module):
    def __init__(self):
        super().__init__()
        for name, child in work.network(start=True).cpu().named_children():
            self.add_module(name, child)
