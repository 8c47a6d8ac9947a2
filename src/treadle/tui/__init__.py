"""The terminal UI. It draws events and posts to mailboxes, and holds no agent logic."""
