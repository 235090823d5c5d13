"""Users' files: tables, arrays, images and exports. Loading a file never runs code."""
