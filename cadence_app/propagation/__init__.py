"""What a call carries from its arming to its run, besides its arguments."""
