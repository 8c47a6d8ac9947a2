"""Treadle beside its peers, on one scripted server. Run it as `python -m bench`."""
