"""From the network's predictions to boundaries, labels, functions and beats."""
