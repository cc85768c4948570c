"""What happens to an update on its way from the sites to the server. It knows no strategy and no FLARE."""
