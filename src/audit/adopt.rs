//! Takes over the keys that another sink wrote.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use ifnewer_store::{ChangeVersion, Condition, Keyspace, Log, Version, Write};

use super::{Audit, Findings};
use crate::job::Job;
use crate::kafka::Survey;
use crate::outage::persist;
use crate::projection::generations;
use crate::stored::Pages;

/// Gives each key of the topic its last change, and moves the group to the end. It also says how
/// many other keys were taken over as they are.
pub(crate) fn adopt(audit: &mut Audit<'_>, accept_bad: bool) -> Result<(Findings, u64)> {
    let (job, notes) = (audit.job, audit.job.notes());
    let projection = &job.projection;
    ensure!(
        !job.runtime
            .block_on(notes.is_adopted(projection, projection.own_keyspace()?.version()))?,
        "{} has been adopted already; ifnewer verify --repair mends what has changed since",
        projection.name
    );
    let survey = Survey::take(audit.kafka, job, None)?;
    let spill = audit.read(&survey)?;
    ensure!(
        accept_bad || spill.bad_records == 0,
        "{} records are bad, so their keys could get an older row than they have; nothing was \
         changed. Mend the cause, which ifnewer preview shows, or give --accept-bad",
        spill.bad_records
    );
    let claim = survey.claim(audit.kafka, job)?;
    let is_by_number = spill.is_by_number;
    let findings = audit.compare(job, &survey, spill)?;

    let mut keyspaces: Vec<_> = survey.keyspaces().collect();
    keyspaces.sort_unstable_by_key(|keyspace| keyspace.prefix());
    keyspaces.dedup();
    let mut others = 0;
    // A template's prefix can begin keys that are not the projection's, which a prune would then remove.
    if projection.template.is_none() {
        for keyspace in keyspaces {
            others += job.runtime.block_on(keep_others(job, keyspace, is_by_number))?;
        }
    }
    let group = audit.kafka.group_of(&projection.name);
    job.runtime.block_on(generations::enrol(job, &group, &projection.own_keyspace()?))?;
    survey.commit_ends(job, &claim)?;
    job.runtime.block_on(async {
        notes.set_shape(projection).await.and(notes.set_adopted(projection).await)
    })?;
    Ok((findings, others))
}

/// Keys that the topic no longer mentions keep their values, under a version that any change beats.
async fn keep_others(job: &Job, keyspace: &Keyspace, is_by_number: bool) -> Result<u64> {
    let (store, origin) = (&job.store, ChangeVersion::new(Log::new(b"adopted", 0), 0, 0));
    let version = if is_by_number { Version::from(i64::MIN) } else { origin.into() };
    let (mut pages, mut count) = (Pages::of(job, keyspace), 0);
    while let Some(page) = pages.next().await? {
        let keys: Vec<_> = page.iter().map(String::as_str).collect();
        let values = persist(None, || store.foreign_values(&keys)).await?;
        let foreign: Vec<_> =
            keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))).collect();
        job.projection.value_size.learn(foreign.iter().map(|(_, value)| Some(&**value)));
        let ttls =
            try_join_all(foreign.iter().map(|(key, _)| persist(None, || store.time_to_live(key))))
                .await?;
        let writes = foreign.iter().zip(ttls).map(|((key, value), ttl)| Write {
            ttl,
            origin: Some(&origin),
            condition: Condition::Takeover,
            ..Write::put(key, value, version)
        });
        let writes: Vec<_> = writes.collect();
        count += persist(None, || store.write(&writes)).await?.len() as u64;
    }
    Ok(count)
}
