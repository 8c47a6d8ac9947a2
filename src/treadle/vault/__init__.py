"""The vault: a folder of the user's Markdown notes, which agents search and write."""
