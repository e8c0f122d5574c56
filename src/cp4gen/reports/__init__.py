"""Sets and their measures as pictures, pages and files."""
