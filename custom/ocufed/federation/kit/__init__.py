"""Start-up kits for real hospitals: building, setting up and checking them."""
