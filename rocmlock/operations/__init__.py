"""One module per verb. They fix the order of steps, return values and print nothing."""
