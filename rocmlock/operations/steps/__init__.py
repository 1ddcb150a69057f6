"""The steps that several verbs share, each joining two or three parts."""
