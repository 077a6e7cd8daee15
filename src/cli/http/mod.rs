//! What `ifnewer run` serves on `http.listen`.

mod admin;
mod exporter;
mod health;

use std::net::TcpListener;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use self::exporter::Exporter;
use self::health::Health;
use crate::app::App;
use crate::config::Config;
use crate::config::operating::HttpSettings;
use crate::projection::connectors::Connectors;

struct Served {
    app: Arc<App>,
    settings: HttpSettings,
    exporter: Exporter,
    health: Health,
}

/// Serves the app during `work`, if there is an address. The app is made here, as its metrics need
/// the exporter to be there first.
pub(crate) fn around<T>(
    config: &Config,
    connectors: &Connectors,
    work: impl FnOnce(&App) -> Result<T>,
) -> Result<T> {
    let Some(address) = config.settings.http.listen else {
        return work(&App::new(config, connectors)?);
    };
    let exporter = Exporter::install()?;
    let app = Arc::new(App::new(config, connectors)?);
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; change http.listen"))?;
    let settings = config.settings.http.clone();
    let health = Health::new(app.clone());
    let served = Arc::new(Served { app, settings, exporter, health });
    serve(listener, served.clone())?;
    served.health.watch_during(|| work(&served.app))
}

/// Serves HTTP on a thread of its own, so that the probes are answered whatever the consumers are
/// doing.
fn serve(listener: TcpListener, served: Arc<Served>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    runtime.spawn(served.exporter.keep_up());
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async |State(served): Shared| probe(served.health.liveness())))
        .route("/readyz", get(async |State(served): Shared| probe(served.health.readiness())))
        .route("/keys/{*path}", get(admin::read).delete(admin::remove))
        .with_state(served);
    std::thread::spawn(move || runtime.block_on(axum::serve(listener, routes).into_future()));
    Ok(())
}

type Shared = State<Arc<Served>>;

async fn metrics(State(served): Shared) -> impl IntoResponse {
    let text = served.exporter.render(&served.app, &served.health);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

fn probe(verdict: Result<(), String>) -> (StatusCode, String) {
    match verdict {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}
