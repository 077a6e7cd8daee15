//! Serves `GET /products/{id}` from a cache. A miss loads from PostgreSQL, and `ifnewer run` with
//! the configuration beside this file brings every change, so the service never writes the cache.

use std::env;
use std::sync::Arc;

use anyhow::Context as _;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, ETAG};
use axum::response::{IntoResponse as _, Response};
use axum::routing::get;
use ifnewer_store::{Cause, Client, Keyspace, Loaded, VersionedCache};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio_postgres::NoTls;

#[derive(Serialize, Deserialize)]
struct Product {
    id: i64,
    name: String,
    cents: i64,
}

/// One connection, made when it is needed. A busy service would use a pool.
struct Database {
    url: String,
    client: Mutex<Option<tokio_postgres::Client>>,
}

impl Database {
    async fn load(self: Arc<Self>, id: i64) -> Result<Loaded<Product>, Cause> {
        let mut kept = self.client.lock().await;
        let client = match kept.take().filter(|client| !client.is_closed()) {
            Some(client) => kept.insert(client),
            None => {
                let (client, connection) = tokio_postgres::connect(&self.url, NoTls).await?;
                tokio::spawn(connection);
                kept.insert(client)
            }
        };
        let query = "SELECT name, cents, version FROM products WHERE id = $1";
        Ok(match client.query_opt(query, &[&id]).await? {
            Some(row) => {
                Loaded::Value(Product { id, name: row.get(0), cents: row.get(1) }, row.get(2))
            }
            None => Loaded::NeverExisted,
        })
    }
}

async fn show(
    State(products): State<VersionedCache<i64, Product>>,
    Path(id): Path<i64>,
) -> Response {
    match products.get_versioned(&id).await {
        Ok(Some(product)) => {
            let tag = format!("\"{}\"", product.version.number().unwrap_or_default());
            let headers = [(CONTENT_TYPE, "application/json"), (ETAG, &tag)];
            (headers, serde_json::json!(*product.value).to_string()).into_response()
        }
        Ok(None) => StatusCode::NOT_FOUND.into_response(),
        Err(failure) => {
            eprintln!("{:#}", anyhow::Error::new(failure));
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let setting = |name, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    let url =
        env::var("DATABASE_URL").context("set DATABASE_URL, as in postgres://user@host/shop")?;
    let database = Arc::new(Database { url, client: Mutex::default() });

    let products = Client::redis(&setting("REDIS_URL", "redis://localhost:6379"))?
        .cache(Keyspace::new("shop", "product", 1)?, move |id| database.clone().load(id))
        .build()
        .await?;

    let listener = TcpListener::bind(setting("LISTEN", "127.0.0.1:8080")).await?;
    println!("listening on {}", listener.local_addr()?);
    let routes = Router::new().route("/products/{id}", get(show)).with_state(products);
    Ok(axum::serve(listener, routes).await?)
}
