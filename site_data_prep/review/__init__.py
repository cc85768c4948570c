"""The page on which a person checks the crops, and the corrections saved from it."""
