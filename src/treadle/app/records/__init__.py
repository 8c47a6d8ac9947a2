"""Sessions as records: forking, finding, exporting, importing, replaying, counting and cleaning.

Each operation is a function over a `Runtime` that returns data, for any front end to show.
"""
