"""The references themselves. A failure names their lines, as it would those of a user."""
