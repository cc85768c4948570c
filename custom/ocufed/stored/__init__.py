"""What Ocufed keeps on disk: runs, their plans, checkpoints and scores.

Whatever an earlier release wrote is upgraded here as it is read, in `upgrades`. No other package knows that
there were earlier formats.
"""
