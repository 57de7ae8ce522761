//! The credentials for a registry.

#[derive(PartialEq)]
pub(crate) enum Secret {
    Anonymous,
    Password {
        user: String,
        password: String,
    },
    /// Docker's `identitytoken`, which is traded for access tokens.
    RefreshToken(String),
}
