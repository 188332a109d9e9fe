"""The self-check: a build's probe texts, sent through the running server."""

import socket
import ssl
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from wayra._client import WayraClient
from wayra.protocol import SCHEMAS, names, request_ids
from wayra.protocol.errors import ServerError, SetupError, UnscorableError
from wayra.protocol.schema import Array, Tensors
from wayra.tasks.calls import Call
from wayra.transport import wire
from wayra.transport.batching import Job
from wayra.transport.retry import deliver

_PROBE_SECONDS = 120.0


def verify(client: WayraClient, *, quick: bool = False) -> list[str]:
    """Return a line for each model, or raise `ServerError` if one is wrong."""
    info, lines = client.info(), []
    stored = client._driver.finish(client._session.fetch_json())
    for model, probes in stored.get("probes_by_model", stored["probes"]).items():
        alike = [each for each in probes if len(each["input"]) == len(probes[0]["input"])]
        # Alone and together, since an engine takes other paths for other shapes.
        groups = [probes[:1]] if quick else [*([probe] for probe in probes), alike]
        ways = (False, True) if model in client._session.direct_bytes else (False,)
        name = f"{model} ({info.models[model].name}, {info.engine}, {info.dtype})"
        try:
            found = np.concatenate(
                [_measure(client, model, group, direct) for direct in ways for group in groups]
            )
        except UnscorableError as error:
            raise ServerError(f"{name} fails its self-check: {error.reason}") from None
        if not np.isfinite(found).all():
            raise ServerError(f"{name} gives scores that are not finite and positive")
        expected = [probe["expected"] for group in groups * len(ways) for probe in group]
        if None in expected:
            lines.append(f"{name}: finite and positive; a ready-made plan has no reference")
            continue
        drift = np.abs(found - expected).max()
        allowed = SCHEMAS[names.task_of(model)].tolerances[info.dtype]
        if drift > allowed:
            raise ServerError(
                f"{name} is off by {drift:.1e} from its float32 reference, and {allowed:.0e} is "
                "allowed; try another --dtype or --engine"
            )
        lines.append(f"{name}: within {drift:.1e} of its float32 reference ({allowed:.0e} allowed)")
    return lines


def _measure(client: WayraClient, model: str, probes: list[Any], direct: bool) -> Array:
    schema, name = SCHEMAS[names.task_of(model)], names.name_of(model)

    def results(options: dict[str, int], plain: bool) -> list[Tensors]:
        items = [each["input"] if each["input"][1:] else each["input"][0] for each in probes]
        texts = tuple(each.name for each in schema.texts[: len(probes[0]["input"])])
        job = Job(schema, items, options, texts, model=name)
        job.plain = plain and job.plain
        return list(client._run(Call(job, lambda part: part.outputs, list)))

    served = client._session.model(schema.name, name)
    limit = None if served.student else schema.limit_option  # others' references are of one window
    parts = results({limit: served.window} if limit else {}, False)
    if direct and not any(np.any(part.get("truncated", False)) for part in parts):
        parts = results({}, True)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.concatenate(list(map(schema.measure, parts)))


class Checker(WayraClient):
    """The launcher's own client. `id_prefix` admits it before any other caller."""

    def __init__(self, url: str, token: str | None, tls: Path | None, id_prefix: str) -> None:
        super().__init__(url, token=token, tls=tls or False)
        self._certificate = tls
        self._session.endpoint = replace(self._session.endpoint, id_prefix=id_prefix)

    def verify(self, quick: bool) -> list[str]:
        if self._certificate:
            endpoint = self._session.endpoint
            name = _certified_name(self._certificate, endpoint.addresses[0])
            self._session.endpoint = replace(endpoint, certified_name=name)
        return verify(self, quick=quick)

    def pass_through(self, *, behind_bulk: bool) -> None:
        """Return once each forward model has answered: as bulk work, after all its queue."""
        outputs = ["fingerprint", request_ids.OUTPUT.name]
        for model in self._session.served:
            texts = SCHEMAS[names.task_of(model)].texts
            inputs = {each.name: [each.smallest.encode()] for each in texts if not each.optional}
            request = wire.encode(model, inputs, outputs, interactive=not behind_bulk)
            self._driver.finish(deliver(request, self._session.endpoint, _PROBE_SECONDS, 0))


def _certified_name(certificate: Path, address: tuple[str, int]) -> str:
    """A certificate is for the name that callers use, which is seldom the address listened on."""
    context = ssl.create_default_context(cafile=certificate)
    context.check_hostname, context.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    context.set_alpn_protocols(["h2"])
    try:
        with socket.create_connection(address, 10) as plain, context.wrap_socket(plain) as secure:
            found: Any = secure.getpeercert()
    except OSError as error:
        raise SetupError(f"the certificate {certificate} is not accepted: {error}") from None
    subject = (each for part in found["subject"] for each in part)
    fields = [*found.get("subjectAltName", ()), *subject]
    names = [value for kind, value in fields if kind in ("DNS", "IP Address", "commonName")]
    return str(next(iter(names), "localhost")).replace("*", "any")
