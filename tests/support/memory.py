"""A provider in memory, for tests of the resolver alone."""

from msgspec.structs import replace
from packaging.requirements import Requirement

from rocmlock.accelerators.rocm import Rocm
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.check import check
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import resolve
from rocmlock.wheel.metadata import parse_metadata
from tests.support.wheels import core_metadata


class MemoryProvider:
    offline = False

    def __init__(self):
        self.files, self.read = {}, set()

    def add(
        self,
        name,
        version,
        requires=(),
        extras=(),
        python=None,
        suffix="-py3-none-any.whl",
        yanked=False,
    ):
        source = "rocm" if "+rocm" in version or name.startswith("rocm") else "pypi"
        link = Candidate.parse(f"{name.replace('-', '_')}-{version}{suffix}", source)
        metadata = core_metadata(name, version, requires, extras, python)
        self.files[replace(link, yanked=yanked)] = parse_metadata(metadata.decode())

    def listed(self, source, name):
        return [link for link in self.files if (link.name, link.source) == (name, source.label)]

    def projects(self, source):
        return ()

    def mirrored(self, source, name):
        return []

    def metadata(self, link):
        self.read.add(link)
        return self.files[link]

    peek = metadata

    def prefetch(self, work):
        pass

    def progress(self, text):
        pass

    def files_like(self, file):
        return []

    def target(self, requirements, python="3.12", **more):
        return Target(
            name="t",
            accelerator=Rocm("6.2", ("gfx942",)),
            python=python,
            index=Source(label="rocm", url=None, layout="flat"),
            pypi=Source(label="pypi", url=None),
            requirements=tuple(
                RootRequirement(Requirement(text), "the test") for text in requirements
            ),
            **more,
        )

    def solve(self, requirements, python="3.12", **more):
        """The pins, once they have passed the check that does not use the solver."""
        target = self.target(requirements, python, **more)
        links = resolve(Request(target=target), self).files
        check(target, {link: self.files[link] for link in links})
        return {link.name: str(link.version) for link in links}
