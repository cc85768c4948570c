"""Where, and in which precision, a site computes."""

import os
import platform
from dataclasses import dataclass
from importlib.metadata import version

import torch

from ocufed.errors import OcufedError
from ocufed.models.ensemble import use_whole_float32
from ocufed.study.records import Machine
from ocufed.study.schema import Compute
from ocufed.version import __version__


class NoDevice(OcufedError):
    """The study asks for a device that this machine lacks."""


@dataclass(frozen=True)
class Device:
    device: torch.device
    bfloat16: bool
    bfloat16_features: bool = False
    """Only on request, since `predict` computes them in float32."""

    @property
    def is_card(self) -> bool:
        """Whether it computes beside the processor, in memory of its own."""
        return self.device.type != "cpu"

    def autocast(self) -> torch.autocast:
        # All threads would share the cache of cast weights, and with it a piece of their graphs.
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False)

    def make_repeatable(self, attention: bool) -> None:
        """Have a GPU repeat its bits. Attention's gradients add up in any order unless PyTorch insists.

        It then refuses the few layers that it cannot repeat, so other networks get its warning instead.
        """
        if self.device.type == "cuda":
            torch.use_deterministic_algorithms(True, warn_only=not attention)
            torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    def describe(self) -> Machine:
        cuda = self.device.type == "cuda"
        return Machine(
            device="cuda" if cuda else "cpu",
            processor=torch.cuda.get_device_name(self.device) if cuda else _processor(),
            threads=torch.get_num_threads(),
            precision="bfloat16" if self.bfloat16 else "float32",
            feature_precision="bfloat16" if self.bfloat16_features else "float32",
            versions=versions(),
        )


def _processor() -> str:
    return f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("nvflare", "torch", "timm", "monai", "numpy")}
    return {"ocufed": __version__, "python": platform.python_version()} | libraries


def choose_device(compute: Compute, place: int = 0) -> Device:
    """Return the device. Sites that share a machine give their `place`, and are spread over its GPUs."""
    cuda = compute.device != "cpu" and torch.cuda.is_available()
    if compute.device == "cuda" and not cuda:
        raise NoDevice("this machine has no usable CUDA device. Set it to auto.")
    if compute.precision != "auto":
        bfloat16 = compute.precision == "bfloat16"
    elif cuda:
        bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Without these instructions bfloat16 is emulated, and far slower than float32.
        bfloat16 = torch.cpu._is_avx512_bf16_supported()
    if cuda:
        # Before PyTorch 2.10, repeatable matrix products need it.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        use_whole_float32()
    device = torch.device(f"cuda:{place % torch.cuda.device_count()}" if cuda else "cpu")
    return Device(device, bfloat16, compute.precision == "bfloat16")
