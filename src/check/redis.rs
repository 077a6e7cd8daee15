//! Whether Redis answers, lets ifnewer write, and keeps what is written.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::{Condition, Error, Eviction, Version, Write};

use super::Findings;
use crate::App;
use crate::config::Kind;
use crate::eviction::check_eviction;
use crate::job::Job;
use crate::lifetime::now_ms;

pub(super) async fn check(app: &App, findings: Findings<'_>) {
    if let Err(error) = app.store.ping().await {
        let fix = match error {
            Error::Refused { .. } => "check the user, the password and the certificates in [redis]",
            _ => "check redis.url, and that Redis runs and can be reached from here",
        };
        return findings.of("redis").fail(error, fix);
    }
    findings.of("redis").ok("it answers");
    for projection in &app.projections {
        let findings = Findings { projection: Some(&projection.name), ..findings.of("redis") };
        match try_writing(&app.job(projection)).await {
            Ok(prefix) => findings.ok(format_args!("it takes guarded writes to {prefix}*")),
            Err(error) => findings.fail(
                error,
                "it must be a primary of Redis 7 or later with free memory, whose user may run \
                 scripts on the projection's keys and on ifnewer:*",
            ),
        }
    }
    let findings = findings.of("eviction");
    for projection in &app.projections {
        if let Err(error) = check_eviction(&app.job(projection), Some(Duration::ZERO)).await {
            return findings.fail(error, "CONFIG SET maxmemory-policy noeviction");
        }
    }
    let has_store = app.projections.iter().any(|one| one.settings.kind == Kind::Store);
    match app.store.eviction().await {
        Ok(Eviction::ExpiringKeys) if has_store => findings.warn(
            "when it is full, Redis evicts tombstones and rows that expire, and the topics are \
             then read again",
            "set maxmemory-policy to noeviction, or keep Redis well below maxmemory",
        ),
        _ => findings.ok("its maxmemory-policy suits every projection"),
    }
}

/// A real write to a key of its own that expires at once, and one among the rows whose condition
/// cannot hold.
async fn try_writing(job: &Job) -> Result<String> {
    let projection = &job.projection;
    let keyspace = projection.own_keyspace()?;
    let (own, row) = (keyspace.bookkeeping_key("check"), keyspace.key("ifnewer-check"));
    let (moment, never) = (Duration::from_millis(1), Version::from(i64::MIN));
    let unmet = Write {
        condition: Condition::Unchanged(Some(&never)),
        ..Write::delete(&row, now_ms().into(), moment)
    };
    job.store.write(&[Write::delete(&own, now_ms().into(), moment), unmet]).await?;
    job.store.scan(&own).next_page().await?;
    Ok(keyspace.prefix().to_owned())
}
