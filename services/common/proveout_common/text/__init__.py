"""Text for people: translated, masked and safe to show."""
