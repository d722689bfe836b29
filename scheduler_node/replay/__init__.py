"""`ugvseg replay`: plays a log in real time to both nodes, under a stepped load."""
