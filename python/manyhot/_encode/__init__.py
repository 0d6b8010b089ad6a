"""Row partition and the encoders."""
