"""Link images, and pack them into fatbins."""
