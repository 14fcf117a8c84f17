"""A report as a file: HTML, JUnit XML or Markdown."""
