"""Real servers with a timer in each GPU's place, and two ways to put several behind one name."""
