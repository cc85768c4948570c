"""Everything that touches NVIDIA FLARE."""
