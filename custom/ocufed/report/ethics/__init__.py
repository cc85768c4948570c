"""A study in plain words, before it runs: for an ethics board, and for the person who approves it."""
