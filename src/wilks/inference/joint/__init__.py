"""Tests of several constraints at once: joint tests of targets, and likelihood-ratio tests of nested fits."""
