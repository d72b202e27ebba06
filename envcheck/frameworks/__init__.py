"""What each framework is built for, opens and takes."""
