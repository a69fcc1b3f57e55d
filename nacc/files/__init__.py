"""Reads tables and results, and writes files safely."""
