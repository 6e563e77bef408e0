"""Machines with `recorder = "strace"`, whose store runs in a real process.

The history, its journal and its simulated disk stay in the worker, as for any machine. The
`runner` forwards each call of the user's code to a `process`, in which `child` carries it out. What
happens there comes back as `events`, which are played on the simulated disk. So a crash is a cut in
that copy. `transcripts` keeps the events, since such a store need not do the same again.
"""
