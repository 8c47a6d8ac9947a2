"""The daemon's HTTP API and web page. Each route is a thin call of an operation."""
