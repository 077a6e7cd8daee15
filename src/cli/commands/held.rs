//! `ifnewer held`.

use anyhow::Result;
use serde_json::json;

use crate::app::App;
use crate::cli::about::About;
use crate::cli::terminal::confirm::confirm;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::operations::held::{HeldKey, list, release};
use crate::runtime::printable;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    about: About,
    /// Take these keys, as the list shows them, for right as they are
    #[arg(long, value_name = "KEY", num_args = 1..)]
    release: Vec<String>,
    /// Do not ask before releasing
    #[arg(long)]
    yes: bool,
}

/// A listing returns true if no key is held.
pub(crate) fn execute(
    app: &App,
    Arguments { about, release: keys, yes }: &Arguments,
) -> Result<bool> {
    let target = about.target(app)?;
    let view = target.view();
    let mut keyspaces = Vec::new();
    if let Some(entity) = &target.entity {
        keyspaces = view.keyspaces(entity)?;
    } else {
        let topic_snapshot = app.wait_for(TopicSnapshot::take(&app.kafka(view)?, view, None))?;
        keyspaces.extend(topic_snapshot.keyspaces().cloned());
    }
    let mut count = 0;
    if keys.is_empty() {
        for keyspace in &keyspaces {
            app.wait_for(list(view, keyspace, |held| {
                count += 1;
                about.print(&held, printable::line(line(&held)))
            }))?;
        }
        if count == 0 && !about.json {
            about.print(&(), "no key is held")?;
        }
        return Ok(count == 0);
    }
    if !yes {
        confirm(
            "merge later partial changes onto what these keys hold, although they lack records",
        )?;
    }
    let mut names: Vec<_> = keys.iter().map(String::as_str).collect();
    names.sort_unstable();
    names.dedup();
    for keyspace in &keyspaces {
        count += app.wait_for(release(view, keyspace, &names))?;
    }
    about.print(
        &json!({ "released": count }),
        format_args!("released {count} of {} keys", names.len()),
    )?;
    Ok(true)
}

fn line(HeldKey { key, reason, topic, partition, offset }: &HeldKey) -> String {
    let topic = topic.as_deref().unwrap_or("(unknown)");
    format!(
        "{:12}  {key}  from topic {topic} partition {partition} offset {offset}",
        reason.label()
    )
}
