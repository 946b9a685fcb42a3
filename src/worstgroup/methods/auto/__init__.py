"""The default method. docs/auto.md explains how it decides."""
