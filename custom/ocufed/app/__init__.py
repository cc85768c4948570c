"""`ocufed app`: a hospital's whole part in a browser, as a thin skin on the functions of the command line."""
