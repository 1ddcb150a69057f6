"""The settings file, the requirements files that it names, and the targets they describe."""
