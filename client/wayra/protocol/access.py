"""Addresses and tokens, as both sides write them."""

import ipaddress
import re

from wayra.protocol.errors import InputError

TOKEN_KEY = "wayra-token"


def checked_token(token: str) -> str:
    """A token travels in a header, and in a Triton flag that splits at `:`, `,` and `=`."""
    token = token.strip()
    if not re.fullmatch(r"[A-Za-z0-9._~+/-]+=*", token):
        raise InputError("a token may hold letters, digits and . _ ~ + / - only, then any = signs")
    return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
