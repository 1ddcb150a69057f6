"""What the image provides, and what asks for it anyway."""

import pytest

from tests.support.projects import project, publish

IMAGE_TORCH = "torch==2.6.0.dev20241113+rocm6.2"


def requiring(user, place, lines):
    """The `requirements` that lead to these lines, in a project or in a file."""
    if place == "project":
        user.write_all(project("app", lines))
        return ["."]
    user.write("requirements.txt", "\n".join(lines))
    return ["-r requirements.txt"]


@pytest.mark.parametrize("place", ["project", "file"])
def test_the_images_torch_holds_against_a_mention(user, nightly, place):
    requirements = requiring(user, place, ["torch>=2.4", "torchvision", "numpy"])
    pins = user.settings(requirements, provided=[IMAGE_TORCH, "numpy==1.26"]).lock()
    assert pins == {"torchvision": "0.20.0.dev20241113+rocm6.2"}


def test_a_mention_that_rules_out_the_images_torch_is_an_error(user, nightly):
    requirements = requiring(user, "project", ["torch>=2.6.0.dev20241120"])
    error = user.settings(requirements, provided=[IMAGE_TORCH]).fails_cleanly("lock")
    assert "name torch in `requirements` to replace the image's" in error
    pins = user.settings([*requirements, "torch"], provided=[IMAGE_TORCH]).lock()
    assert pins["torch"] == "2.6.0.dev20241122+rocm6.2"


def test_an_ordinary_package_is_replaced_only_if_the_images_will_not_do(user, upstream):
    publish(upstream, "a 2", "b 2", "c 2", "d 2")
    requirements = requiring(user, "file", ["a>=1", "b>=2", "c", "d>=1"])
    user.settings(requirements, index="none", provided=["a==1", "b==1", "c", "d"])
    assert user.lock() == {"b": "2", "d": "2"}
