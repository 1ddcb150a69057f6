"""Dockerfiles as users have them before they adopt rocmlock, and ways to import them."""

import tomllib

from rocmlock.importer import importer
from rocmlock.importer.result import ImportOptions

NIGHTLY = "https://download.pytorch.org/whl/nightly/rocm6.2"
FLAGS = {"--rocm": "9.9", "--arch": "gfx906", "--python": "3.9"}
TARGET_FLAGS = ["--rocm", "6.2", "--arch", "gfx942", "--python", "3.11"]

BROKEN = """\
ARG BASE_IMAGE="localhost/base"
FROM $BASE_IMAGE AS base
ARG PYTORCH_ROCM_ARCH="gfx90a;gfx942"
RUN case "$(ls /opt | grep -Po 'rocm-[0-9]\\.[0-9]')" in \\
        *"rocm-6.2"*) \\
            python3 -m pip uninstall -y torch torchaudio \\
            && python3 -m pip install --pre \\
                torch==2.6.0.dev20241113+rocm6.2 \\
                'setuptools-scm>=8' \\
                torchvision==0.20.0.dev20241113+rocm6.2 \\
                --extra-index-url https://download.pytorch.org/whl/nightly/rocm6.2;; \\
        *) ;; esac
RUN python3 -c "import torch; print('got', torch.__version__)"
"""


def adopt(user, text, *arguments, name="Dockerfile", finds=()):
    """Run `init --from`. Flags supply whatever the test does not expect the file to."""
    user.write(name, text)
    (user.root / "rocmlock.toml").unlink(missing_ok=True)
    flags = [word for flag in FLAGS.items() if flag[0][2:] not in finds for word in flag]
    done = user("init", "--from", name, "--settings", "rocmlock.toml", *flags, *arguments)
    return tomllib.loads(user.read("rocmlock.toml")), " ".join((done.stdout + done.stderr).split())


class Imported:
    """What the importer makes of a file, without the command line."""

    def __init__(self, root, text, name="Dockerfile", files=(), rocm=None):
        for path, content in {**dict(files), name: text}.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(content)
        self.settings = importer.adopt(root / name, root, ImportOptions(rocm=rocm))
        self.found = {key: [f.value for f in facts] for key, facts in self.settings.found.items()}
        self.requirements = self.found.get("requirements", [])
        self.skipped = "\n".join(f"{fact.place}: {fact.value}" for fact in self.settings.skipped)
        self.advice = "\n".join(self.settings.advice)
