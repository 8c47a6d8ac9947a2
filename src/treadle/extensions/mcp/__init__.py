"""The Model Context Protocol client."""
