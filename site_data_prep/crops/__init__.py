"""Finding what to keep of a photograph, and cutting it out."""
