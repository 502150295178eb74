"""What one engine needs beyond its device. Each piece is an exception, and gives its reason."""
