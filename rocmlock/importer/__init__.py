"""`init --from`: reading an install file into settings, without running it.

Start at `importer.adopt`. A Dockerfile (`dockerfile`) or script leads to its commands (`commands`,
which drives a `shell`), to pip's (`pip_commands`) and to their arguments (`requirement_lines`).
A pyproject.toml goes through `projects`. All fill in one `result.ImportResult`, from which `hints`
chooses the index and `selection` the requirements.
"""
