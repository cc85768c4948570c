"""What a user does with a study, each as one typed function that returns a result and prints nothing.

The command line is a thin skin on them. What is done with a finished model is in `inference`.
"""
