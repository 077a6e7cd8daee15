//! SIGTERM and Ctrl-C.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::App;

/// A commit waits for a broker that is away for much longer than anyone waits for a process.
const GRACE: Duration = Duration::from_secs(10);

/// The first signal asks for a shutdown. A second, or the end of the grace, ends the process, which
/// is always safe: what was not committed is read again.
pub(super) fn shut_down_on_signal(app: &App) -> Result<()> {
    let _runtime = app.runtime.enter();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = app.shutdown();
    app.runtime.spawn(async move {
        let mut next =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next().await;
        tracing::info!("shutting down");
        shutdown.request();
        let _ = tokio::time::timeout(GRACE, next()).await;
        tracing::warn!("leaving without a last commit; the last records will be read again");
        // The libraries' handlers of `exit` would free what Kafka's threads still use.
        signal_hook::low_level::exit(1);
    });
    Ok(())
}
