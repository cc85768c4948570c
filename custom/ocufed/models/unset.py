"""Building a network whose weights are about to be loaded."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DRAWS = (
    *(nn.init.kaiming_uniform_, nn.init.uniform_, nn.init.normal_),
    *(Tensor.uniform_, Tensor.normal_, Tensor.erfinv_),
)


class UnsetWeights(TorchFunctionMode):
    """In this context layers draw no random weights, which takes seconds for a ViT. Load all of them after.

    The meta device would also leave out the buffers that no state dict holds.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _DRAWS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))
