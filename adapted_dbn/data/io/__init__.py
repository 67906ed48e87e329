"""Reading and writing tables and alignments."""
