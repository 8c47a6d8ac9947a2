"""The OpenAPI document, made from the routes' signatures."""

import inspect
from collections.abc import Sequence
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec

from treadle.server.routing import JSON, ErrorBody, Route


def document(routes: Sequence[Route]) -> dict[str, Any]:
    routes = [route for route in routes if route.documented]
    taken = [parameter.type for route in routes for parameter in route.parameters]
    kinds = [ErrorBody, *taken, *(route.hints["return"] for route in routes if route.media == JSON)]
    reference = "#/components/schemas/{name}"
    found, components = msgspec.json.schema_components(kinds, ref_template=reference)
    schemas = dict(zip(kinds, found, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Treadle", "version": version("treadle")},
        "paths": paths,
        "security": [{"token": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schemas: dict[Any, Any]) -> dict[str, Any]:
    def response(status: int, media: str, schema: Any) -> dict[str, Any]:
        return {"description": HTTPStatus(status).phrase, "content": {media: {"schema": schema}}}

    given = schemas[route.hints["return"]] if route.media == JSON else {}
    responses = {str(route.status): response(route.status, route.media, given)}
    responses |= {str(code): response(code, JSON, schemas[ErrorBody]) for code in _failures(route)}
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "description": inspect.getdoc(route.handler) or "",
        "parameters": [
            {"name": name, "in": location, "required": required, "schema": schemas[kind]}
            for name, location, kind, required in route.parameters
            if location != "body"
        ],
        "responses": responses,
    }
    if body := route.hints.get("body"):
        operation["requestBody"] = {"content": {JSON: {"schema": schemas[body]}}}
    if route.public:
        operation["security"] = []
    return operation


def _failures(route: Route) -> list[int]:
    changes = route.method != "GET"
    possible = {
        400: bool(route.parameters),
        401: changes or not route.public,
        403: True,
        404: changes or "{" in route.path,
        409: changes,
        413: changes,
    }
    return [status for status, can in possible.items() if can]
