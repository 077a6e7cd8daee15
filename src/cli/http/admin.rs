//! `GET` and `DELETE /keys/NAME/ID…`.

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use ifnewer_store::IdBuilder;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::json;
use subtle::ConstantTimeEq as _;

use super::{Served, Shared};
use crate::app::target::Target;
use crate::cli::commands::get::Report;
use crate::operations::removal::{Removal, RemovalKind};
use crate::runtime::retry::PATIENCE;

pub(super) struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (challenge, reply(self.0, &json!({ "error": self.1 }))).into_response()
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let status = if error.is::<ifnewer_store::Error>() {
            StatusCode::SERVICE_UNAVAILABLE
        } else if error.is::<ifnewer_store::Conflict>() {
            StatusCode::CONFLICT
        } else {
            StatusCode::BAD_REQUEST
        };
        Self(status, format!("{error:#}"))
    }
}

fn refusal(status: StatusCode, why: &str) -> Refusal {
    Refusal(status, why.into())
}

fn reply(status: StatusCode, body: &impl Serialize) -> Response {
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
    (status, headers, serde_json::to_string(body).unwrap_or_default() + "\n").into_response()
}

pub(super) async fn read(
    State(served): Shared,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Response, Refusal> {
    call(served, &headers, &uri, |served, target, id| {
        let report = served.app.runtime.block_on(Report::of(&target, id))?;
        Ok(reply(if report.has_row() { StatusCode::OK } else { StatusCode::NOT_FOUND }, &report))
    })
    .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    purge: Option<bool>,
}

pub(super) async fn remove(
    State(served): Shared,
    headers: HeaderMap,
    uri: Uri,
) -> Result<Response, Refusal> {
    let options = Query::try_from_uri(&uri);
    call(served, &headers, &uri, move |served, target, parts| {
        let Ok(Query(Options { purge })) = options else {
            return Err(refusal(
                StatusCode::BAD_REQUEST,
                "the only option is ?purge=true or false",
            ));
        };
        let is_purge = purge.unwrap_or(!target.view().projection.settings.is_cache());
        if is_purge && !served.settings.allow_purge {
            return Err(refusal(StatusCode::FORBIDDEN, "that is a purge; set http.allow_purge"));
        }
        let mut id = IdBuilder::default();
        let id = parts.iter().fold(&mut id, |id, part| id.push(part)).as_str().to_owned();
        let removal = Removal::new(
            &target.pipeline.writer,
            target.entity()?,
            if is_purge { RemovalKind::Purge } else { RemovalKind::Evict },
            &[id],
        )?;
        let report = served.app.runtime.block_on(removal.run())?;
        tracing::info!("an admin call {report} of {}", target.view().projection.name);
        Ok(reply(StatusCode::OK, &report))
    })
    .await
}

/// Runs `work` on the projection and the id's parts that the path names, if the token is right.
async fn call(
    served: Arc<Served>,
    headers: &HeaderMap,
    uri: &Uri,
    work: impl FnOnce(&Served, Target, &[String]) -> Result<Response, Refusal> + Send + 'static,
) -> Result<Response, Refusal> {
    authorise(&served, headers)?;
    // Split first, so that %2F stays within its part.
    let parts = uri.path().split('/').skip(2);
    let parts = parts.map(|part| percent_decode_str(part).decode_utf8().ok().map(String::from));
    let parts: Option<Vec<_>> = parts.collect();
    let Some(parts) = parts.filter(|parts| parts.len() > 1 && parts[1..] != [""]) else {
        return Err(refusal(StatusCode::BAD_REQUEST, "write /keys/NAME/ID, in UTF-8"));
    };
    let task = tokio::task::spawn_blocking(move || {
        work(&served, served.app.target(&parts[0])?, &parts[1..])
    });
    match tokio::time::timeout(PATIENCE, task).await {
        Ok(Ok(response)) => response,
        _ => Err(refusal(
            StatusCode::SERVICE_UNAVAILABLE,
            "Redis has not answered, and may still do it",
        )),
    }
}

fn authorise(served: &Served, headers: &HeaderMap) -> Result<(), Refusal> {
    let token = served.settings.token().map_err(|problem| {
        tracing::warn!("an admin call was refused: http.{problem}");
        refusal(StatusCode::SERVICE_UNAVAILABLE, "the token cannot be read; see the log")
    })?;
    let Some(token) = token else {
        return Err(refusal(StatusCode::FORBIDDEN, "admin calls are off; set http.admin_token"));
    };
    let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match given.and_then(|value| value.split_once(' ')) {
        Some((scheme, given))
            if scheme.eq_ignore_ascii_case("bearer")
                && given.as_bytes().ct_eq(token.expose().as_bytes()).into() =>
        {
            Ok(())
        }
        _ => Err(refusal(StatusCode::UNAUTHORIZED, "send the admin token as a bearer token")),
    }
}
