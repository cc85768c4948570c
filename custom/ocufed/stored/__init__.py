"""What Ocufed keeps on disk: runs, their plans, checkpoints and scores, and the app's home.

Whatever an earlier release wrote is upgraded here as it is read, in `upgrades`. Only `withdrawal`, which
edits old runs where they lie, also knows that there were earlier formats.
"""
