"""The default method. docs/auto.md explains how it decides."""

from worstgroup.methods.auto.method import Auto as Auto
