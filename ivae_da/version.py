"""The release. setup.cfg reads it from here."""

VERSION = "0.4.0"
