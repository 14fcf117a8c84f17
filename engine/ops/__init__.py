"""The engine's ops: one module each, which defines `OP`."""

from typing import TYPE_CHECKING

from ...core.registry import Registry, modules

if TYPE_CHECKING:
    from ..op import Op

OPS: "Registry[Op]" = modules(__name__, __path__, "OP")
