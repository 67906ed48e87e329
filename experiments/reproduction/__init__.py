"""The parts of `reproduce.py`. Each is one function, which resumes from the store."""
