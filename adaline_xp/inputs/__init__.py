"""Takes data as users hold it, and settles its library, device, dtype and shape in one place."""
