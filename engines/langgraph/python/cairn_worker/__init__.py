"""Runs a project's LangGraph graphs for a Cairn server, which owns all else."""
