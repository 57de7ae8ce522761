//! Whether this machine can bake and boot images.
