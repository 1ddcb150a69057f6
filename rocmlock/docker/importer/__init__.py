"""Reading settings out of an existing Dockerfile or requirements file, for `init --from`."""
