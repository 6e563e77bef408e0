"""The exit statuses of the `faultfs` command."""

PASS, FINDING, WRONG_CALL, OWN_ERROR, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 4, 130
