//! The `ifnewer` binary.

fn main() -> std::process::ExitCode {
    ifnewer::cli::main(&ifnewer::Connectors::default())
}
