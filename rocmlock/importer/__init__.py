"""`init --from`: the settings that someone's Dockerfile, script or project stands for."""
