"""Utilities that know nothing about super-resolution: files, threads, progress and hardware."""
