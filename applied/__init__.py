"""The chapters put to work on any task. Nothing here prints, or writes a file.

No file here imports a chapter other than nn.py. A chapter hands in its own functions as `lesson`,
so an edited copy under another name runs its own code. See docs/maintaining.md.
"""
