"""The daemon's HTTP API, web page and chat adapters. Each route is a thin call of an operation."""
