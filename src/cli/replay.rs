//! `ifnewer replay`.

use std::num::NonZero;

use anyhow::Result;

use super::About;
use super::progress::Progress;
use super::signals::shut_down_on_signal;
use crate::App;
use crate::job::Job;
use crate::replay::{From, Replay};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    about: About,
    /// `earliest`, an RFC 3339 time, or [TOPIC:]PARTITION:OFFSET,… for those partitions alone
    #[arg(long, default_value = "earliest")]
    from: From,
    /// At most this many records a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZero<u64>>,
    /// Count what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn execute(app: &App, arguments: &Arguments) -> Result<bool> {
    shut_down_on_signal(app)?;
    let (target, progress) = (arguments.about.target(app)?, Progress::new());
    let job = Job { is_dry_run: arguments.dry_run, ..target.job };
    let (from, rate) = (arguments.from.clone(), arguments.rate.map(u64::from));
    let replay = Replay {
        from,
        rate,
        writes_rows: true,
        progress: &|pass, done, total| progress.update(pass, done, total),
    };
    let result = replay.run(app.kafka()?, &job, target.entity.as_deref());
    drop(progress);

    let summary = job.tally.summary();
    if result.is_ok() || summary.records > 0 {
        arguments.about.print(
            &summary,
            format_args!("{}{summary}", if arguments.dry_run { "dry run, " } else { "" }),
        )?;
    }
    result.map(|()| true)
}
