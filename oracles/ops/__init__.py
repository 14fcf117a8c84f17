"""The ops' exact definitions: one module each, which defines `ORACLE`."""

from typing import TYPE_CHECKING

from ...core.registry import Registry, modules

if TYPE_CHECKING:
    from ..oracle import Oracle

ORACLES: "Registry[Oracle]" = modules(__name__, __path__, "ORACLE")
