"""The server's side of each wire API. It shares no code with the clients that it tests."""
