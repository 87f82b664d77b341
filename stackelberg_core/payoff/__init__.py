"""What each change is worth, and how sure that is. Imports only torch and NumPy."""
