"""DiAL steps 3 and 4: select the discs whose union has the most information, and bound the optimality gap."""
