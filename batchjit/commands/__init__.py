"""The commands other than `build`, each imported only when it runs."""
