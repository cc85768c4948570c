"""What a hospital does for each task, and the gate that its answers pass. It knows nothing of FLARE."""
