"""The solvers' loops, compiled once for all circuits.

Each loop keeps its whole state in arrays that Python owns, and can pause before any oracle call.
Where it pauses therefore changes nothing that it computes.
"""
