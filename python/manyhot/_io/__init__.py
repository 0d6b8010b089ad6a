"""Frames, arrays and files in; frames and files out."""
