//! A custom binary, with every command of `ifnewer` and one more connector.

mod account;

fn main() -> std::process::ExitCode {
    ifnewer::cli::main(&account::connectors())
}
