"""What every layer uses: errors, checks of arguments and of the install, and formatting."""
