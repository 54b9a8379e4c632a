"""Profiles, published scores, measured scores and page templates."""
