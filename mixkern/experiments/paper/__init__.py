"""The reproduction of Konishi, Inubushi and Goto (2022)."""
