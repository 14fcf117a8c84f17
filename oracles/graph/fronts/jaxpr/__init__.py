"""JAX references, from the equations of their jaxpr."""
