"""Separate checkouts in Treadle's home, each on a branch of its own.

`lifecycle` makes one, `populate` gives it the ignored files, `commits` commits its work, and
`merging` brings that home.
"""
