//! Logs go to standard error. `RUST_LOG` sets the level.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io::{IsTerminal as _, Write};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Duration;

use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::field::MakeExt as _;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::{Context, SubscriberExt as _};
use tracing_subscriber::util::SubscriberInitExt as _;
use tracing_subscriber::{EnvFilter, Layer};

use crate::config::operating::LogFormat;
use crate::runtime::{lock, printable};

/// This many warnings of one kind are shown in each `PERIOD`. The rest are counted.
const SHOWN: u64 = 20;
const PERIOD: Duration = Duration::from_secs(30);

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

/// How often each line of code has warned in this period, and its last warning that was not shown.
static WARNINGS: LazyLock<Mutex<HashMap<Identifier, (u64, String)>>> =
    LazyLock::new(Mutex::default);

pub(crate) fn start(format: LogFormat, level: LevelFilter) {
    let lines = tracing_subscriber::fmt::layer().with_target(false);
    let lines = match format {
        LogFormat::Text => lines
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .fmt_fields(debug_fn(write_field).delimited(" "))
            .boxed(),
        LogFormat::Json => {
            lines.with_writer(|| JsonLines).json().flatten_event(true).with_span_list(false).boxed()
        }
    };
    let filter = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    // A custom binary may have set up its own.
    if tracing_subscriber::registry().with(lines).with(Repeats).with(filter).try_init().is_ok() {
        FORMAT.get_or_init(|| format);
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(PERIOD);
                summarise();
            }
        });
    }
}

/// Says how many warnings were not shown, and begins a new period.
pub(crate) fn summarise() {
    let warnings = std::mem::take(&mut *lock(&WARNINGS));
    for (count, last) in warnings.into_values().filter(|(count, _)| *count > SHOWN) {
        tracing::warn!("{} more warnings like this one: {last}", count - SHOWN);
    }
}

/// Reports what ends the process.
pub(crate) fn fail(error: &anyhow::Error) {
    if FORMAT.get() == Some(&LogFormat::Json) && tracing::enabled!(Level::ERROR) {
        tracing::error!("{error:#}");
    } else if FORMAT.get().is_some() {
        eprintln!("error: {}", printable::line(format_args!("{error:#}")));
    } else {
        // Logging has not started, so this is about the configuration, and may have several lines.
        eprintln!("error: {}", printable::lines(format_args!("{error:#}")));
    }
}

fn write_field(out: &mut Writer<'_>, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }
    out.write_str(&printable::line(format_args!("{value:?}")))
}

/// Standard error for the JSON format, which writes each event with one call.
struct JsonLines;

impl Write for JsonLines {
    fn write(&mut self, event: &[u8]) -> std::io::Result<usize> {
        let line = printable::json(String::from_utf8_lossy(event).trim_end()) + "\n";
        std::io::stderr().write_all(line.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stderr().flush()
    }
}

struct Repeats;

impl<S: Subscriber> Layer<S> for Repeats {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let about = event.metadata();
        if *about.level() != Level::WARN || about.target() == module_path!() {
            return true;
        }
        let mut warnings = lock(&WARNINGS);
        let (count, last) = warnings.entry(about.callsite()).or_default();
        *count += 1;
        if *count > SHOWN {
            event.record(&mut |field: &Field, value: &dyn Debug| {
                if field.name() == "message" {
                    *last = format!("{value:?}");
                }
            });
        }
        *count <= SHOWN
    }
}
