"""What runs in the pod, on a Python that `kit` brings along, since an image may have none.

It imports only the standard library, psutil and the supervisor.
`paths`, `wire` and `mirror` serve both ends.
"""
