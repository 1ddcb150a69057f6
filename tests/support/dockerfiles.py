"""Dockerfiles as users have them before they adopt rocmlock."""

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
