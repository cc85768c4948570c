"""Reading photographs of every supported format."""
