"""Looking at dead letters, and giving them another chance."""

from .files import export_letters, redrive_file
from .reading import LetterFilter, list_letters, show_letter
from .redriving import redrive

__all__ = ["LetterFilter", "export_letters", "list_letters", "redrive", "redrive_file", "show_letter"]
