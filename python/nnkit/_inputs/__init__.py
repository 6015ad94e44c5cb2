"""Models, samples and pictures, on their way in."""
