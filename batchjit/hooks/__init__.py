"""Plugins for build backends. setuptools imports this in every project, so it stays empty."""
