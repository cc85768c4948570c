"""One training loop, with its objectives, losses and drift corrections."""
