"""Read cubins, PTX and fatbins. The parent uses these too."""
