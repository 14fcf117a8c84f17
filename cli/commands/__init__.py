"""The subcommands: one module each, which defines `command`."""
