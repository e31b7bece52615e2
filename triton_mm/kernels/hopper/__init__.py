"""The warp-specialised Hopper kernel, in Gluon. Start at `pipeline.py`."""
