"""What the server does, from enrolment to the model files. It knows nothing of FLARE."""
