"""Network addresses and access tokens, in the form that both the client and the server use."""

import ipaddress
import re
import socket

from wayra.protocol.errors import InputError

TOKEN_KEY = "wayra-token"
"""The name of the header that carries the token."""


def checked_token(token: str) -> str:
    """Return the token without surrounding spaces, or refuse one that has unsafe characters.

    A token travels in a header, and in a Triton flag that is split at `:`, `,` and `=`.
    """
    token = token.strip()
    if not re.fullmatch(r"[A-Za-z0-9._~+/-]+=*", token):
        raise InputError("a token may hold letters, digits and . _ ~ + / - only, then any = signs")
    return token


def is_loopback(host: str) -> bool:
    """Return whether only this machine can reach the host."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def address_family(host: str) -> socket.AddressFamily:
    """Return the family of a socket that is to listen on this numeric address."""
    return socket.AF_INET6 if ":" in host else socket.AF_INET


def join_address(host: str, port: int) -> str:
    """Write `host:port`, with the brackets that an IPv6 address needs."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
