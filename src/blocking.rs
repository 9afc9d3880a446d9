//! The way from async code to work that blocks. Both the library and the binary have this module.

use crate::{Error, Result};

/// Does work whose size depends on the input, without holding up the caller's runtime.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::system)?
}
