//! Keeps hashing, parsing and waiting for locks off the threads that drive downloads.

use anyhow::Result;

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}
