"""From addresses and frames to the lines of the user's source."""
