"""What is done with a finished model: prediction, export, attention maps, its card and its errors."""
