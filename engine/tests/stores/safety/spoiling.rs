//! Spoiling any one thing that a plan reads never makes more go.
