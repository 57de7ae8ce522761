//! Bakes node images.
