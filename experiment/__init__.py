"""All that surrounds a chapter: flags, run folders, evaluation, figures, demos. No learning."""
