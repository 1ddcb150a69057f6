"""One module per verb, and the steps that verbs share. They return values and print nothing."""
