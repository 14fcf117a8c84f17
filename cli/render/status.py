"""The exit statuses."""

FAILED, BAD_INPUT, INTERNAL = 1, 2, 3
# As a shell reports death by SIGINT and by SIGPIPE.
INTERRUPTED, PIPE_CLOSED = 130, 141
