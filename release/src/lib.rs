//! Talks to object stores and registries.
