"""One module per command: the order of its steps. They return values and print nothing."""
