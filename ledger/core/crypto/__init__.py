"""Keys, Merkle trees and their proofs, signed notes and checkpoints."""
