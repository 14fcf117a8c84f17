"""Results as text: for the terminal, JUnit, Markdown and HTML."""
