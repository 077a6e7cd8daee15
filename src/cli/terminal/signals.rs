//! SIGTERM and Ctrl-C.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::app::App;

/// How long a shutdown may take. Without a limit, a commit would wait for an unavailable broker for
/// much longer than anyone waits for a process.
const GRACE: Duration = Duration::from_secs(10);

/// The first signal asks for a shutdown. A second, or the end of the grace, ends the process, which
/// is always safe: what was not committed is read again.
pub(crate) fn shut_down_on_signal(app: &App) -> Result<()> {
    let _runtime = app.runtime.enter();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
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
