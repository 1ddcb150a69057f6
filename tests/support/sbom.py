"""A bill of materials, checked against the CycloneDX schema and the reference parser of purls."""

import json
from functools import cache

from packageurl import PackageURL


@cache
def validator():
    """CycloneDX's own. Its import takes seconds, which every worker would pay to collect this file."""
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator

    return JsonStrictValidator(SchemaVersion.V1_6)


class Sbom:
    def __init__(self, user, *arguments):
        self.text = user("sbom", *arguments).stdout
        assert validator().validate_str(self.text) is None
        document = json.loads(self.text)
        self.components = {component["name"]: component for component in document["components"]}
        self.graph = {entry["ref"]: entry["dependsOn"] for entry in document["dependencies"]}
        self.roots = self.graph.pop(document["metadata"]["component"]["bom-ref"])
        assert set(self.roots).union(*self.graph.values()) == {
            component["bom-ref"] for component in document["components"]
        }

    def purl(self, name):
        text = self.components[name]["purl"]
        purl = PackageURL.from_string(text)
        assert str(purl).replace("%2F", "/") == text.replace("%2F", "/")
        return purl

    def facts(self, name):
        properties = self.components[name]["properties"]
        return {fact["name"].removeprefix("rocmlock:"): fact["value"] for fact in properties}
