"""What runs at the FLARE server."""
