"""The daemon and its HTTP API. Each route is a thin call of an operation in `app`."""
