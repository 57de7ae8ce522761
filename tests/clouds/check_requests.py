"""Checks requests against the API description that their cloud's maker publishes.

Usage: check_requests.py azure|google|nova

Standard input is a JSON list of requests, each with a method, a target and a body.
Each fault is printed, and makes the exit status 1.
"""

import enum
import importlib
import inspect
import json
import re
import sys
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl, urlsplit

Faults = Iterator[str]


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    body: Any

    def is_for(self, method: str, template: str) -> bool:
        """Whether the path fits a template such as /images/{name}."""
        pattern = re.sub(r"\{[^}]*\}", "[^/]+", template)
        return self.method == method and bool(re.fullmatch(pattern, self.path))


def google_methods(resource: Any) -> Iterator[Any]:
    yield from resource.get("methods", {}).values()
    for inner in resource.get("resources", {}).values():
        yield from google_methods(inner)


def google_value(value: Any, schema: Any, api: Any, place: str) -> Faults:
    schema = api["schemas"].get(schema.get("$ref"), schema)
    kinds = {"object": dict, "array": list, "string": str, "boolean": bool}
    if not isinstance(value, kinds.get(schema["type"], (int, float))):
        yield f"{place} is no {schema['type']}"
    elif isinstance(value, dict):
        for key, inner in value.items():
            others = schema.get("additionalProperties")
            known = schema.get("properties", {}).get(key, others)
            if known is None or known.get("readOnly"):
                yield f"{place}.{key} is unknown, or cannot be written"
            else:
                yield from google_value(inner, known, api, f"{place}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from google_value(inner, schema["items"], api, f"{place}[]")
    elif value not in schema.get("enum", [value]):
        yield f"{place} cannot be {value}"
    elif "pattern" in schema and not re.fullmatch(schema["pattern"], str(value)):
        yield f"{place} does not match {schema['pattern']}"


def google() -> Callable[[Request], Faults]:
    """By the discovery documents in Google's client for Python."""
    folder = resources.files("googleapiclient") / "discovery_cache" / "documents"
    names = ("cloudresourcemanager", "compute", "storage")
    files = [folder / f"{name}.v1.json" for name in names]
    apis = [json.loads(file.read_text()) for file in files]

    def check(request: Request) -> Faults:
        request.path = request.path.removeprefix("/upload")
        for api in apis:
            for method in google_methods(api):
                path = "/" + api["servicePath"] + method["path"]
                if request.is_for(method["httpMethod"], path):
                    known = {*api["parameters"], *method.get("parameters", ())}
                    unknown = request.query.keys() - known
                    yield from (f"?{name} is unknown" for name in unknown)
                    if request.body is not None:
                        schema = method["request"]
                        yield from google_value(request.body, schema, api, "body")
                    return
        yield "there is no such call"

    return check


def azure_value(value: Any, hint: Any, names: dict[str, Any], place: str) -> Faults:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Required:
        yield from azure_value(value, arguments[0], names, place)
    elif origin is typing.Union:
        # A field with choices is a union of any text and an enum, which comes last.
        yield from azure_value(value, arguments[-1], names, place)
    elif isinstance(hint, enum.EnumMeta):
        # Azure stopped adding to its list of sizes in 2021.
        is_open = hint.__name__ == "VirtualMachineSizeTypes"
        if not is_open and value not in list(hint.__members__.values()):
            yield f"{place} cannot be {value}"
    elif hasattr(hint, "__required_keys__"):
        fields = typing.get_type_hints(hint, names, include_extras=True)
        for key, field in fields.items():
            if key in value:
                yield from azure_value(value[key], field, names, f"{place}.{key}")
            elif typing.get_origin(field) is typing.Required:
                yield f"{place}.{key} is missing"
        yield from (f"{place}.{key} is unknown" for key in value.keys() - fields.keys())
    elif not isinstance(value, origin or hint):
        yield f"{place} is no {hint}"
    elif isinstance(value, list):
        for inner in value:
            yield from azure_value(inner, arguments[0], names, f"{place}[]")


def azure() -> Callable[[Request], Faults]:
    """By Azure's client for Python, which is generated from its API description."""
    package = "azure.mgmt.compute"
    names = {
        **vars(importlib.import_module(f"{package}.models")),
        **vars(importlib.import_module(f"{package}.types")),
    }
    operations = importlib.import_module(f"{package}.operations._operations")
    source = inspect.getsource(operations)
    calls = re.findall(
        r'^def build_(\w+)_request.*?_url = [(\s]*"(.*?)".*?method="(\w+)"',
        source,
        re.DOTALL | re.MULTILINE,
    )
    bodies = {
        "disks_create_or_update": "Disk",
        "disks_grant_access": "GrantAccessData",
        "galleries_create_or_update": "Gallery",
        "gallery_image_versions_create_or_update": "GalleryImageVersion",
        "gallery_image_versions_update": "GalleryImageVersionUpdate",
        "gallery_images_create_or_update": "GalleryImage",
        "images_create_or_update": "Image",
        "virtual_machines_create_or_update": "VirtualMachine",
    }

    def check(request: Request) -> Faults:
        for name, path, method in calls:
            if request.is_for(method, path):
                if "api-version" not in request.query:
                    yield "?api-version is missing"
                if request.body is not None:
                    kind = names[bodies[name]]
                    yield from azure_value(request.body, kind, names, "body")
                return
        yield "there is no such call"

    return check


def nova() -> Callable[[Request], Faults]:
    """By the routes and the schemas in Nova itself."""

    def module(name: str) -> Any:
        return importlib.import_module(f"nova.api.{name}")

    importlib.import_module("nova.objects").register_all()
    routes = module("openstack.compute.routes").ROUTE_LIST
    validator = module("validation.validators")._SchemaValidator
    schemas = {
        "server": module("openstack.compute.schemas.servers").create,
        "os-getConsoleOutput": module(
            "openstack.compute.schemas.console_output"
        ).get_console_output,
    }

    def check(request: Request) -> Faults:
        request.path = request.path.removeprefix("/v2.1")
        if not any(request.is_for(it, path) for path, its in routes for it in its):
            yield "there is no such call"
        for key in request.body or ():
            try:
                validator(schemas[key]).validate(request.body)
            except importlib.import_module("nova.exception").ValidationError as error:
                yield str(error)

    return check


def main(cloud: str) -> int:
    check = {"azure": azure, "google": google, "nova": nova}[cloud]()
    status = 0
    for sent in json.load(sys.stdin):
        url = urlsplit(sent["target"])
        query = dict(parse_qsl(url.query))
        for fault in check(Request(sent["method"], url.path, query, sent["body"])):
            print(f"{sent['method']} {url.path}: {fault}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
