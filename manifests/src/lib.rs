//! Renders and edits addon manifests.
