//! The request to stop.

use tokio_util::sync::CancellationToken;

/// Asks a run to drain, commit and return. Clones share the request.
#[derive(Clone, Default)]
pub struct Shutdown(CancellationToken);

/// A shutdown has ended work that was meant to reach its end.
#[derive(Debug, thiserror::Error)]
#[error("interrupted before the end")]
pub(crate) struct Interrupted;

impl Shutdown {
    /// Makes the request. It returns at once.
    pub fn request(&self) {
        self.0.cancel();
    }

    /// Whether the request has been made.
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Fails with [`Interrupted`] if the request has been made.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(!self.is_requested(), Interrupted);
        Ok(())
    }

    /// Runs `work`. If the request comes first, it drops the work and fails with [`Interrupted`].
    pub(crate) async fn interrupt<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            () = self.0.cancelled() => Err(Interrupted.into()),
            result = work => result,
        }
    }
}
