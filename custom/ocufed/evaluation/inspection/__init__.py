"""What users do with a trained model: predict, see where it looks, export it."""
