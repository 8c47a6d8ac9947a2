"""The user's files: finding, reading, comparing and durably changing them."""
