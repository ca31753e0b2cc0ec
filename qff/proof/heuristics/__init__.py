"""Where to spend the work. A mistake here can make a bound loose or slow, but never false."""
