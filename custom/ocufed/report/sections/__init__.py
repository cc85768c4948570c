"""The sections of the page. Each module has one function, `section`, that makes its own from a run."""
