//! `ifnewer replay`.

use std::num::NonZero;

use anyhow::Result;

use crate::app::App;
use crate::cli::about::About;
use crate::cli::terminal::progress::Progress;
use crate::cli::terminal::signals::shut_down_on_signal;
use crate::group::mapping_check::register_mapping;
use crate::operations::replay::{Replay, ReplayStart};
use crate::pipeline::write::row_writer::RowWriter;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    about: About,
    /// `earliest`, an RFC 3339 time, or `[TOPIC:]PARTITION:OFFSET,…` for those partitions alone
    #[arg(long, default_value = "earliest")]
    from: ReplayStart,
    /// At most this many records a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZero<u64>>,
    /// Count what would change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub(crate) fn execute(app: &App, arguments: &Arguments) -> Result<bool> {
    shut_down_on_signal(app)?;
    let target = arguments.about.target(app)?;
    let progress = Progress::new();
    let kafka = app.kafka(target.view())?;
    let mut pipeline = target.pipeline.clone();
    if arguments.dry_run {
        pipeline.writer = RowWriter::dry_run(target.view());
    }
    app.wait_for(register_mapping(&kafka, &pipeline.writer, target.entity.as_deref()))?;
    let replay = Replay {
        from: arguments.from.clone(),
        rate: arguments.rate.map(u64::from),
        writes_rows: true,
        progress: &|pass, done, total| progress.update(pass, done, total),
    };
    let result = app.wait_for(replay.run(&kafka, &pipeline, target.entity.as_deref()));
    drop(progress);

    let summary = pipeline.tally.summary();
    if result.is_ok() || summary.records > 0 {
        arguments.about.print(
            &summary,
            format_args!("{}{summary}", if arguments.dry_run { "dry run, " } else { "" }),
        )?;
    }
    result.map(|()| true)
}
