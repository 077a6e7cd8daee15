//! Whether Redis answers, lets ifnewer write, and keeps what is written.

use std::time::Duration;

use anyhow::Result;
use ifnewer_store::consumer::Eviction;
use ifnewer_store::metadata;
use ifnewer_store::{Condition, Error, Store, Version, Write};

use super::Findings;
use crate::config::projection::Kind;
use crate::pipeline::write::row_writer::RowWriter;
use crate::runtime::clock::now_ms;
use crate::view::View;
use crate::view::eviction_policy::check_eviction;

pub(crate) async fn check(store: &Store, views: &[&View], findings: Findings<'_>) {
    if let Err(error) = store.ping().await {
        let fix = match error {
            Error::Refused { .. } => "check the user, the password and the certificates in [redis]",
            _ => "check redis.url, and that Redis runs and can be reached from here",
        };
        return findings.of("redis").fail(error, fix);
    }
    findings.of("redis").ok("it answers");
    for view in views {
        let findings = Findings { projection: Some(&view.projection.name), ..findings.of("redis") };

        if !check_permissions(view, findings).await {
            continue;
        }
        match try_writing(view).await {
            Ok(prefix) => findings.ok(format_args!("it takes guarded writes to {prefix}*")),
            Err(error) => findings.fail(
                error,
                "it must be a primary of Redis 7 or later with free memory, whose user may run \
                 scripts on the projection's keys and on ifnewer:*",
            ),
        }
    }
    let findings = findings.of("eviction");
    for view in views {
        if let Err(error) = check_eviction(view, Some(Duration::ZERO)).await {
            return findings.fail(error, "CONFIG SET maxmemory-policy noeviction");
        }
    }
    let has_store = views.iter().any(|view| view.projection.settings.kind == Kind::Store);
    match store.eviction().await {
        Ok(Eviction::ExpiringKeys) if has_store => findings.warn(
            "when it is full, Redis evicts tombstones and rows that expire, and the topics are \
             then read again",
            "set maxmemory-policy to noeviction, or keep Redis well below maxmemory",
        ),
        _ => findings.ok("its maxmemory-policy suits every projection"),
    }
}

/// Names each rule that the user's ACL lacks, and says whether the projection can run.
async fn check_permissions(view: &View, findings: Findings<'_>) -> bool {
    let missing =
        async { anyhow::Ok(view.store.missing_permissions(&view.own_keyspace()?).await?) };
    let missing = match missing.await {
        Ok(missing) => missing,
        Err(error) => {
            findings
                .fail(error, "it must be Redis 7 or later, whose user has +script|load +evalsha");
            return false;
        }
    };
    let rules = |is_optional: bool| {
        let chosen = missing.iter().filter(|permission| permission.is_optional == is_optional);
        chosen.map(|permission| permission.rule.as_str()).collect::<Vec<_>>().join(" ")
    };
    let fix = |rules: &str| format!("on every Redis node, run: ACL SETUSER <user> {rules}");
    let required = rules(false);
    let optional = rules(true);
    if !required.is_empty() {
        findings.fail(
            format_args!(
                "its user lacks permissions for working on the projection's keys: {required}"
            ),
            fix(&required),
        );
    }
    if !optional.is_empty() {
        findings.warn(
            format_args!(
                "its user lacks permissions for direct writes, for ifnewer keys or for retiring: {optional}"
            ),
            fix(&optional),
        );
    }
    required.is_empty()
}

/// Tests writing with two writes. One goes to a key of its own, which expires at once. The other
/// goes to a key among the rows, with a condition that cannot hold.
async fn try_writing(view: &View) -> Result<String> {
    let keyspace = view.own_keyspace()?;
    let own = metadata::Kind::Check.key(&keyspace);
    let row = keyspace.sample_key();
    let moment = Duration::from_millis(1);
    let never = Version::from(i64::MIN);
    let unmet = Write {
        condition: Condition::Unchanged(Some(&never)),
        ..Write::delete(&row, now_ms().into(), moment)
    };
    let writer = RowWriter::new(view.clone());
    writer.try_write(&[Write::delete(&own, now_ms().into(), moment), unmet]).await?;
    view.store.scan(&own).next_page().await?;
    Ok(keyspace.prefix().to_owned())
}
